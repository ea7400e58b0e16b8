"""What a task file states about A: nominal dynamics and known entries."""

import numpy as np

from task_explore.errors import not_one_of, shorten
from task_explore.records import Array
from task_explore.task.definition import TaskDefinition
from task_explore.task.formulas import Formulas


def true_matrix(task: TaskDefinition, next_states: Formulas) -> Array | None:
    """The A that gives these next states, or None if there is none."""
    for row, known in zip(task.known_rows, task.known_next.expressions, strict=True):
        difference = task.phi.coefficients(next_states.expressions[row] - known)
        if difference is None or np.abs(difference).max() > 1e-12:
            return None
    rows = [task.phi.coefficients(next_states.expressions[row]) for row in task.learned_rows]
    return None if any(row is None for row in rows) else np.array(rows)


def stated_matrices(task: TaskDefinition) -> tuple[Array, Array]:
    """The nominal A and the known entries of A, each NaN where the file is silent.

    A hidden state rescales the entries, so a lifted task keeps only the known ones that state
    no effect.
    """
    nominal, known = np.full((2, *task.identity.shape), np.nan)
    stated = task.nominal.dynamics if task.nominal else {}
    task.check_names("nominal.dynamics", stated, task.learned_states)
    for state, text in stated.items():
        key = f"nominal.dynamics.{state}"
        row = task.phi.coefficients(task.expression(text, key))
        if row is None:
            raise task.error(
                key,
                f"'{shorten(text)}' is not a sum of the features times numbers: add the missing "
                "term to `features`",
            )
        index = task.learned_states.index(state)
        # A state that is left out of its own row is stated too: as zero.
        nominal[index] = np.where((row != 0) | (task.identity[index] != 0), row, np.nan)

    task.check_names("known_entries", task.known_entries, task.learned_states)
    for state, entries in task.known_entries.items():
        key = f"known_entries.{state}"
        for name, value in entries.items():
            feature = task.expression(name, key)
            if feature not in task.phi.expressions:
                raise task.error(key, f"the feature {not_one_of(name, task.features)}")
            known[task.learned_states.index(state), task.phi.expressions.index(feature)] = value
    if task.memory:
        known[known != task.identity] = np.nan
    return nominal, known

"""The doubts that the data raise by themselves, whatever the policy."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import fdtri

from task_explore.errors import shorten
from task_explore.estimation.data import DataSet, Mask
from task_explore.estimation.error_model import MOST_STEPS, OWN_PAST, ErrorModel, Finding
from task_explore.estimation.excitation import each_excitation
from task_explore.estimation.linear import column_norms, or_else, unexplained
from task_explore.estimation.outliers import ACCIDENTS, Glitch, find_outliers
from task_explore.estimation.validation import HORIZONS, Validation, run_lengths
from task_explore.estimation.verdict import Doubt
from task_explore.models.dynamics import Dynamics
from task_explore.task.task import Task

LEAST_FREEDOM = 12  # steps beyond the weights, for the noise to be known at all
ENOUGH_STEPS, STEPS_PER_WEIGHT = 30, 4
WORSE_THAN_HOLDING = 1.25
WORSE_THAN_CHANCE = 2.0
LEAST_WINDOWS = 20
HEAVY_TAIL = 8.0  # times the median error, which a normal one passes once in ten million
OVERSPENT = 3.0  # times the budget
MISSING_SHARE = 0.15  # of a state's change, that a term outside the features may explain
HIDDEN = 5.0  # memory extrapolates a missing term from its past, and leaves about a fifth to see
CONTRADICTION = 0.25  # of a state's change, that its `known` equation may miss systematically


def too_few(steps: int, weights: float, more: str) -> Iterator[Doubt]:
    """Whether `steps` are enough to check a model on."""
    needed = round(max(ENOUGH_STEPS, STEPS_PER_WEIGHT * weights))
    if steps < needed:
        yield Doubt(
            "uninformative" if steps < weights + LEAST_FREEDOM else "doubtful",
            f"Only {steps} steps can be used, and checking the model takes {needed}: {more}.",
        )


def unexcited(task: Task, blind: Mask) -> str:
    """The start of a sentence on the `blind` features."""
    names = shorten(", ".join(f"'{name}'" for name in np.compress(blind, task.features)), 300)
    return f"The data do not excite {names}"


def unexcited_inputs(data: DataSet, delay: int, logged: bool) -> Iterator[Doubt]:
    """Inputs whose effect the data do not show. An explorer may neglect one on purpose."""
    task, inputs = data.task, []
    for each in each_excitation(data, delay):
        if each.measurable and not (each.is_plain or logged):
            return
        inputs.append(each)
    moved = [each for each in inputs if each.measurable]
    for each in inputs if logged or not moved else ():
        if not each.deviation:
            text = f"{each.input} never changes, so it is not excited: vary it."
            yield Doubt("uninformative", text)
        elif each.own_share < 1e-6 or (not each.measurable and each.is_feedback):
            yield Doubt(
                "uninformative",
                f"{each.input} mirrors the state, so its effect cannot be told from the robot's "
                "own motion: add a signal of its own to it.",
            )
        elif not each.measurable:
            yield Doubt(
                "uninformative",
                f"The changes of {each.input} have no measurable effect of their own: check that "
                "it is the command in force, and vary it more, apart from the other inputs.",
            )
    if task.delay is None and task.max_delay_steps and moved and all(e.is_plain for e in moved):
        yield Doubt(
            "doubtful",
            "The inputs are too smooth and regular to tell a delay from a slow response: add "
            "steps or several frequencies, or give `delay` in the task file.",
        )


def poor_prediction(task: Task, errors: Validation, where: str) -> Iterator[Doubt]:
    """States predicted worse than by holding them, and not only since noise grows on them.

    The second test spares an unstable plant, whose every prediction drifts away.
    """
    if not errors.windows[0]:
        yield Doubt("doubtful", f"There is no whole step in {where} to check the model on.")
    worse = errors.model > WORSE_THAN_HOLDING * errors.hold_last + 1e-9
    worse[1:] &= errors.model[1:] > WORSE_THAN_CHANCE * errors.by_chance[1:]
    worse &= (errors.windows >= LEAST_WINDOWS)[:, None]
    for row, index in np.argwhere(worse[:, task.learned_rows].T):
        name, at = task.learned_states[row], (index, task.learned_rows[row])
        yield Doubt(
            "doubtful",
            f"On {where}, {name} is predicted worse {HORIZONS[index]} steps ahead than by holding "
            f"its last value ({errors.model[at]:.3g} against {errors.hold_last[at]:.3g}): a "
            "feature is missing, or the data cover too little.",
            f"prediction on {where}",
        )


def contradicted_equations(data: DataSet, delay: int) -> Iterator[Doubt]:
    """`known` equations whose errors follow the states, the inputs or any stated change.

    It is an F-test on sums over windows, in which sensor noise cancels and a bias adds up. An
    equation may take its rate anywhere within the step, as no integration rule is exact.
    """
    task, rows = data.task, data.sample(delay)
    checked = [row for row in task.known_rows.tolist() if row < len(task.measured)]
    if not checked:
        return
    changes = data.next_states[rows.steps] - rows.states
    stated = (changes - rows.targets)[:, checked]
    following = data.next_states[rows.steps]
    at_the_end = task.known_next(following, rows.inputs) - following[:, task.known_rows]
    later = np.nan_to_num(at_the_end[:, : len(checked)] - stated, posinf=0.0, neginf=0.0)
    moving = np.delete(rows.states, task.known_rows, axis=1)
    compared = rows.targets[:, checked], changes[:, checked], later
    table = np.hstack([*compared, stated, moving, rows.inputs])
    length = int(np.clip(len(table) // 32, 1, HORIZONS[1]))
    starts = np.arange(0, len(table) - length + 1, length)
    starts = starts[run_lengths(np.r_[rows.follows[1:], False])[starts] >= length - 1]
    sums = table[starts + np.arange(length)[:, None]].sum(axis=0)
    missed, measured, later, causes = np.hsplit(sums, len(checked) * np.arange(1, 4))
    place = (missed * later).sum(axis=0) / or_else(column_norms(later) ** 2)
    missed -= later * place.clip(0, 1)
    columns = causes.shape[1] + 1
    if (freedom := len(sums) - columns) < LEAST_FREEDOM / 2:
        return
    left = column_norms(unexplained(missed, causes)) ** 2
    explained, chance = column_norms(missed) ** 2 - left, left / freedom
    sizes = np.maximum(column_norms(measured), column_norms(measured - missed)) ** 2
    bias = explained - columns * chance
    wrong = (explained > fdtri(columns, freedom, 1 - 1e-4) * columns * chance) & (sizes > 0)
    for index in np.flatnonzero(wrong & (bias > CONTRADICTION**2 * sizes)):
        name, share = task.states[checked[index]], min(np.sqrt(bias[index] / sizes[index]), 2.0)
        yield Doubt(
            "doubtful",
            f"The data contradict `known.{name}`, which misses {share:.0%} of the change in "
            f"{name}: check the signs, units and frames of its signals, or drop the equation.",
            f"known.{name}",
        )


def missing_terms(task: Task, dynamics: Dynamics, errors: ErrorModel) -> Iterator[Doubt]:
    """What is plainly missing, even if this policy's cost happens not to show it."""
    for found in sorted(errors.findings, key=lambda found: -found.share):
        # Noise, too, can be told from the past: a sensor's, and any that follows itself.
        noise = dynamics.sensor_noise[found.row] or found.term == OWN_PAST
        most = MISSING_SHARE if found.is_present else np.inf if noise else 2 * MISSING_SHARE
        if found.is_present and task.memory and found.term not in task.features:
            most /= HIDDEN
        if found.share > most and found.row in task.learned_rows:
            text = cause(task, found)
            yield Doubt("doubtful", f"{text[0].upper()}{text[1:]}.", "structure")


def cause(task: Task, found: Finding) -> str:
    """What the model lacks, and the remedy."""
    name = task.states[found.row]
    if name in task.known and found.is_present:
        remedy = f"correct `known.{name}`, or leave it out"
    elif found.term in task.feature_names:
        remedy = "check `known_entries`, `nominal` and any prior model, which hold its weight"
    elif found.is_present:
        remedy = f"add {found.term} to `features`"
    else:
        first = "collect more data" if task.max_memory else "allow `memory`"
        remedy = f"{first}, or measure the lag, play, flexing or disturbance behind it as a state"
    return f"what the model misses of {name} follows {found.term}: {remedy}"


def left_out(task: Task, outliers: Sequence[Glitch]) -> Iterator[Doubt]:
    """What the estimator took for a sensor's glitches."""
    counts = Counter(task.states[each.state] for each in outliers)
    if counts:
        what = ", ".join(f"{count} in {name}" for name, count in counts.items())
        yield Doubt(
            "informative",
            f"Outliers were left out of the fit ({what}), as glitches of a sensor: if they "
            "recur, check it, since the policy will react to them.",
        )


def frequent_outliers(data: DataSet, errors: ErrorModel) -> Iterator[Doubt]:
    """Those that the estimator keeps, because there are too many to be accidents."""
    sizes = np.abs(errors.innovations[:, errors.terms.rows])
    if (sizes.max(axis=0) <= HEAVY_TAIL * np.median(sizes, axis=0)).all():
        return
    steps = np.flatnonzero(data.whole())[:MOST_STEPS]
    spikes = [each for each in find_outliers(data, steps) if each.first < each.last]
    if len(spikes) > max(ACCIDENTS * len(steps) / 2, 2):
        (row, _), *_ = Counter(each.state for each in spikes).most_common()
        yield Doubt(
            "doubtful",
            f"{len(spikes)} spikes in {len(steps)} steps, most in {data.task.states[row]}, are too "
            "many to be accidents, so they count as noise: mend or filter that sensor, unless the "
            "robot really moves like that.",
        )


def overspending(task: Task, spent: float) -> Iterator[Doubt]:
    """`spent` is the data's energy over the budget, which binds only exploration's own inputs."""
    if spent > OVERSPENT and task.fallback and np.isfinite(task.state_bounds).any():
        yield Doubt(
            "informative",
            f"The fallback spent about {spent:.0f} times the exploration budget: check "
            "that it holds the robot calmly, and that `trim` is its input at rest.",
        )

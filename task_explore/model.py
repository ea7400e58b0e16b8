"""A fitted model: its dynamics, its best policy, and what its uncertainty costs the task."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from task_explore import model_file
from task_explore.control.costs import expected_cost
from task_explore.control.design import controller_design
from task_explore.control.policy import Policy, checked_history
from task_explore.control.remembering import RememberingPolicy, checked_past
from task_explore.errors import DataError, shorten
from task_explore.estimation.verdict import Doubt, Judgement, Level
from task_explore.files import write_atomically
from task_explore.models.dynamics import Dynamics, covariance_root, predict
from task_explore.models.memory import lift_state
from task_explore.models.rollout import rollout
from task_explore.records import Array, checked_vectors
from task_explore.safety.policy import FilteredPolicy
from task_explore.safety.validation import Validation, validate
from task_explore.task.changes import rebindings
from task_explore.task.ranges import typical_goals
from task_explore.task.task import Goal, Task


@dataclass(frozen=True, eq=False)
class Model:
    """`x_next = matrix @ phi(x, u) + w` for the learned states, and what follows from it.

    Where the robot's past matters, `matrix` is the plant without it, and `full` is what predicts.
    """

    task: Task
    dynamics: Dynamics
    episodes: int
    parameters: Array  # (n_k,) of the best policy; empty for `lqr`
    hessian_root: Array = field(repr=False)  # (n_learned * n_phi, rank), Hs = root root'
    stabilising: bool
    notes: list[str]  # what the user should know, a sentence each
    reach: Array | None = None  # (2, n_x): the lowest and the highest states in the data
    input_reach: Array | None = None  # (2, 2, n_u): likewise, inputs as sent and as delivered
    judgement: Judgement | None = None  # None for an interim model, which only steers exploration
    lifted: "Model | None" = field(default=None, repr=False)  # the same on a lifted task

    @property
    def full(self) -> "Model":
        """The model whose state is all that matters: with any memory in it, or else this one."""
        return self.lifted or self

    @property
    def memory(self) -> int:
        """How many earlier steps the model and its policy use."""
        return self.full.task.memory

    @property
    def verdict(self) -> Level:
        """One of "informative", "doubtful" and "uninformative". Unchecked is doubtful at best."""
        if self.judgement:
            return self.judgement.level
        return "doubtful" if self.dynamics.transitions or self.task.nominal else "uninformative"

    def with_doubts(self, *doubts: Doubt) -> "Model":
        """The model with more reasons for its verdict."""
        judgement = (self.judgement or Judgement(level=self.verdict)).with_doubts(doubts)
        return replace(self, judgement=judgement, notes=judgement.notes)

    @property
    def matrix(self) -> Array:
        """A: `learned_states` by `feature_names`."""
        return self.dynamics.matrix

    @property
    def learned_states(self) -> list[str]:
        return self.task.learned_states

    @property
    def feature_names(self) -> list[str]:
        return self.task.feature_names

    @property
    def delay(self) -> int:
        """Steps from sending an input to its acting."""
        return self.dynamics.delay

    @property
    def standard_errors(self) -> Array:
        """Of each entry of `matrix`."""
        return np.sqrt(np.maximum(np.diagonal(self.dynamics.covariance, axis1=1, axis2=2), 0.0))

    @property
    def hessian(self) -> Array:
        """The model-task Hessian, over the entries of `matrix` row by row."""
        return self.hessian_root @ self.hessian_root.T

    @property
    def row_roots(self) -> Array:
        """`hessian_root` as (n_learned, n_phi, rank)."""
        return self.hessian_root.reshape(*self.matrix.shape, self.hessian_root.shape[1])

    @cached_property
    def task_weight(self) -> Array:
        """M = sum_ij noise_ij Hs[i, j], (n_phi, n_phi)."""
        rows = self.task.learned_rows
        return weighted_sum(self.dynamics.noise[rows[:, None], rows], self.row_roots)

    @cached_property
    def noise_correlation(self) -> Array:
        """Between the learned states, and so between the errors of the rows of A."""
        noise = self.dynamics.noise[self.task.learned_rows[:, None], self.task.learned_rows]
        deviation = np.sqrt(np.diag(noise) + 1e-300)
        correlation = noise / np.outer(deviation, deviation)
        np.fill_diagonal(correlation, 1.0)
        return correlation

    @property
    def predicted_excess(self) -> float:
        """How much more the policy is expected to cost than the best one for the true system."""
        return self.sampling_excess + (self.judgement.added_excess if self.judgement else 0.0)

    @cached_property
    def sampling_excess(self) -> float:
        """The part of that which is due to the uncertainty of A, and which more data remove."""
        if self.lifted:
            return self.lifted.sampling_excess
        covariance, margin = self.dynamics.covariance, self.dynamics.margin
        expected = covariance if margin is None else covariance - margin
        spread = covariance_root(expected).swapaxes(1, 2) @ self.row_roots
        return max(float(np.trace(weighted_sum(self.noise_correlation, spread))) / 2, 0.0)

    @cached_property
    def design_value(self) -> float:
        """1/2 tr(M Gram^-1): the excess cost that least squares would leave on these data."""
        return design_value(self.task_weight, self.dynamics.gram)

    @property
    def importance(self) -> Array:
        """Each entry's share of the excess cost that the entries' errors would cause alone."""
        shares = np.square(self.row_roots).sum(axis=2) * self.standard_errors**2
        return shares / (shares.sum() or 1.0)

    @property
    def expected_cost(self) -> float:
        """Of an episode under the policy, with the model's error as far as it was measured."""
        measured = self.judgement.expected_cost if self.judgement else None
        return self.nominal_cost if measured is None else measured

    @cached_property
    def nominal_cost(self) -> float:
        """Of an episode under the policy, if the model is right."""
        return expected_cost(self.full.task, self.full.dynamics, self.full.policy())

    def policy(self) -> Policy:
        """policy(x, step=None, goal=None) -> u, inside the input limits and the state limits."""
        if self.lifted:
            return RememberingPolicy(self.task, self.dynamics, self.lifted.policy())
        if not self.task.has_state_limits:
            return self.law()
        return FilteredPolicy(self.law(), self.reach, self.input_reach)

    def law(self) -> Policy:
        """The policy without its safety filter."""
        if self.lifted:
            return RememberingPolicy(self.task, self.dynamics, self.lifted.law())
        return controller_design(self.task).policy(self.dynamics, self.parameters)

    def validate(
        self, start: Array | None = None, goal: Goal = None, endless: bool | None = None
    ) -> Validation:
        """Whether the policy is fit to serve from `start`; by default, over the task's ranges."""
        if not self.stabilising:
            return Validation("the model has no stabilising policy")
        goals = typical_goals(self.task, 4) if start is None and goal is None else [goal]
        start = None if start is None else self._at_rest(start)
        endless = self.task.serve == "stationary" if endless is None else endless
        try:
            return max(validate(self.full.policy(), start, each, endless) for each in goals)
        except DataError as error:  # the law is undefined somewhere on its way
            return Validation(str(error))

    def _at_rest(self, x: Array, u: Array | None = None) -> Array:
        return self.lifted.task.at_rest(x, u) if self.lifted else x

    def predict(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The expected next state (..., n_x), where `u` is the input that acts now.

        A model with memory takes the robot to have been at `x` under `u` for long: see `simulate`.
        """
        x, u = np.asarray(x, float), np.asarray(u, float)
        widths = len(self.task.states), len(self.task.inputs)
        if x.shape[-1:] + u.shape[-1:] != widths:
            raise DataError(
                f"the state and the input have shapes {x.shape} and {u.shape}: give "
                f"(..., {widths[0]}) and (..., {widths[1]})"
            )
        if self.lifted:
            x = np.broadcast_to(x, (*np.broadcast_shapes(x.shape[:-1], u.shape[:-1]), widths[0]))
        return predict(self.full.task, self.full.dynamics, self._at_rest(x, u), u)[..., : widths[0]]

    def simulate(
        self,
        start: ArrayLike,
        inputs: ArrayLike,
        history: ArrayLike | None = None,
        past_states: ArrayLike | None = None,
    ) -> Array:
        """The states (n + 1, n_x) that `inputs` (n, n_u) lead to, without noise.

        `history` holds the inputs sent before the start, and `past_states` the states before it,
        both oldest first. Before those, the robot was at rest under trim.
        """
        task, full = self.task, self.full
        x = checked_vectors(start, task.states, "the start")
        sent = checked_vectors(inputs, task.inputs, "the inputs", batch=True)
        if sent.ndim != 2:
            raise DataError(f"the inputs have shape {sent.shape}: give one row for each step")
        before, past = checked_history(task, history), checked_past(task, past_states)
        if self.lifted:
            x = lift_state(full.task, [*past, x], list(before), self.delay)
        advance = partial(predict, full.task, full.dynamics)
        path = rollout(
            full.task, advance, x, sent, delay=self.delay, history=before, farthest=np.inf
        )
        return path.states[:, : len(task.states)]

    def to_json(self) -> str:
        """The whole model, task file included. Floats survive exactly."""
        return model_file.encode(self)

    @classmethod
    def from_json(
        cls, text: str | bytes, task: Task | None = None, origin: str = "model"
    ) -> "Model":
        """What `to_json` wrote. If the stored task file is that of `task`, it is not parsed."""
        parts, lifted = model_file.decode(text, origin, task)
        return cls(**parts, lifted=cls(**lifted) if lifted else None)

    def save(self, path: str | Path) -> None:
        """Write `model.json`, replacing an earlier file in one step."""
        write_atomically(Path(path).expanduser(), self.to_json())


def check_same_system(task: Task, fitted: Task, what: str) -> None:
    """Refuse a model whose A would mean something else under `task`."""
    keys = ("states", "inputs", "learned_states", "dt")
    differing = [key for key in keys if getattr(task, key) != getattr(fitted, key)]
    if not task.feature_map.same_as(fitted.lifted(0).feature_map):
        differing.append("features")
    for key in differing:
        raise DataError(
            f"{what} has {key} = {shorten(getattr(fitted, key), 200)}, unlike {task.origin}: "
            "fit it again with this task file"
        )
    for change in rebindings(fitted, task):
        if change.changes_meaning:
            raise DataError(
                f"{what} was learned under another robot binding than {task.origin}: "
                f"{change.text}: learn it again, or restore the binding"
            )


def load_model(path: str | Path) -> Model:
    """The model in a `model.json`, or in the result folder that holds one."""
    return Model.from_json(model_file.read(path), origin=str(path))


def pending_inputs(task: Task, delay: int, history: ArrayLike | None) -> Array:
    """(delay, n_u): the inputs already sent that have yet to act; trim where none is given."""
    sent = np.vstack([np.tile(task.trim_input, (delay, 1)), checked_history(task, history)])
    return sent[len(sent) - delay :]


def weighted_sum(weights: Array, rows: Array) -> Array:
    """sum_ij weights_ij rows[i] rows[j]'."""
    mixed = (weights @ rows.reshape(len(rows), -1)).reshape(rows.shape)
    return (mixed @ rows.swapaxes(1, 2)).sum(axis=0)


def design_value(task_weight: Array, gram: Array) -> float:
    """1/2 tr(M Gram^-1); infinite if M weighs a feature that the data never saw."""
    seen = np.diag(gram) > 0
    if (np.diag(task_weight)[~seen] > 1e-12 * np.trace(task_weight)).any():
        return np.inf
    scale = np.outer(*[np.sqrt(np.diag(gram)[seen])] * 2)
    values, vectors = np.linalg.eigh(gram[seen][:, seen] / scale)
    along = np.sum(vectors * (task_weight[seen][:, seen] / scale @ vectors), axis=0)
    return float(np.sum(along / np.maximum(values, 1e-15))) / 2


def planning_gram(task: Task, gram: Array) -> Array:
    """The Gram matrix so far, made positive definite in a way that ignores units."""
    peaks = task.feature_map.local_peaks
    # A rare feature's expected square overstates what one episode will teach about it. Counting
    # a fraction of a visit as made keeps the planner after that feature until it is really met.
    return gram + np.diag(1e-9 * np.diag(gram) + 0.5 * peaks**2 + 1e-3 * (np.diag(gram) == 0))

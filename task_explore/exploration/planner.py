"""Model-predictive exploration: plan the rest of the episode, play one input, plan again."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from task_explore.control.design import controller_design
from task_explore.exploration import shooting
from task_explore.exploration.guide import Guide
from task_explore.exploration.objectives import TASK_COST, Aim, criterion
from task_explore.model import Model, planning_gram
from task_explore.models.dynamics import covariance_root
from task_explore.records import Array
from task_explore.safety.constraints import SoftConstraints
from task_explore.task.kernels import kernels
from task_explore.task.ranges import draw_starts
from task_explore.task.task import Task

_LANES = 32  # noise samples for narrow features
_STEP_WORK = 3e7  # products that a control step may spend: a few milliseconds
_FENCE = 20.0  # how many times further than the data a rollout may go
_STIFFNESS = 1500.0


class Planner:
    """One episode's plan. `pending` (delay, n_u) are the inputs already on their way."""

    def __init__(
        self,
        model: Model,
        aim: Aim,
        pending: Array,
        constraints: SoftConstraints | None,
        rng: np.random.Generator,
    ) -> None:
        task = self._task = model.task
        self._aim, self._rng, self._delay = aim, rng, model.delay
        self._gram = planning_gram(task, model.dynamics.gram)
        own = aim.matrix is not None or aim.samples  # the explorer has a model of its own
        foresight = (
            None if own else controller_design(task).foresight(model.dynamics, model.parameters)
        )
        self._guide = foresight and Guide(model, foresight)
        soft = constraints
        if self._guide and task.chosen_features is not None and model.reach is not None:
            soft = self._guide.fenced(constraints, model.reach)
        self._problem = _problem(model, aim, soft, self._gram)
        self._none = np.empty((0, task.horizon + self._delay, len(task.inputs)))
        self._step_size, self._constrained = 0.3, constraints is not None
        self.plan = np.zeros(self._none.shape[1:])
        self.follow(pending)
        self._openings = self._none  # plans from other starts of the range
        self._before: Array | None = None  # the last step's state

        # Rough or constrained problems need a wider and longer search than affine ones.
        lanes = self._problem.jitter.shape[1]
        hard = lanes > 1 or bool(task.limits or task.rate_limits)
        n_phi = len(task.features)
        work = task.horizon * lanes * n_phi * (n_phi + len(task.states)) + 2 * n_phi**3
        affordable = int(_STEP_WORK / work)
        self._iterations = int(np.clip(affordable - 1, 1, 6 if hard else 2))
        self._starts = 4 if hard or not task.basis.affine.all() else 2
        self._seeds = 48 if hard or not task.basis.affine.all() else 6
        self._opening = int(np.clip(5 * affordable, 8, 50 if hard else 15))
        self._candidates = aim.samples or (min(8, affordable) if lanes > 1 else 0)

    def follow(self, pending: Array) -> None:
        """Set the inputs that were sent before the episode."""
        self.plan[: self._delay] = (pending - self._task.trim_input) / self._task.input_scale

    def prepare(self, x: Array, energy: float) -> None:
        """Search widely before the episode, from random plans. `x` is the middle of the starts."""
        # What the steps will call is compiled now, and not while the robot waits for an input.
        shooting.add_step(self._problem, x, self.plan[0], self._gram.copy())
        if self._aim.samples:
            self._improve(x, 0, self.plan.copy(), energy, self._none, 0)
            return
        results, task = [], self._task
        for start, origin in enumerate(
            draw_starts(task, self._rng, self._starts) - task.start_state + x
        ):
            plan = self.plan.copy()
            candidates = smooth_plans(self._rng, self._seeds, *plan.shape)
            if self._constrained and start % 2:
                # Quick inputs go nowhere, so they can spend a budget that is large for the room.
                candidates = np.diff(
                    candidates, n=2, axis=1, prepend=np.zeros_like(candidates[:, :2])
                )
            candidates[:, self._task.horizon :] = 0.0  # these would act after the episode
            score, step_size = self._improve(origin, 0, plan, energy, candidates, self._opening)
            results.append((score, step_size, plan))
        _, self._step_size, self.plan = min(results, key=lambda result: result[0])
        if task.start_spread.size:
            seeds = smooth_plans(self._rng, 2 * self._iterations, *self.plan.shape)
            self._openings = np.concatenate([[result[2] for result in results], seeds])

    def propose(self, x: Array, step: int, energy: float) -> Array:
        """The next input, in budget units."""
        candidates, iterations = self._none, self._iterations
        if self._aim.samples:
            size = np.sqrt(energy / ((self._task.horizon - step) * self.plan.shape[1]))
            spread = self._rng.standard_normal((self._candidates, *self.plan.shape))
            candidates, iterations = self.plan + 0.5 * size * spread, 0
        elif len(self._openings):  # the real start is known at last
            candidates, iterations, self._step_size = self._openings, 2 * iterations, 0.3
            self._openings = self._none
        elif self._candidates:
            candidates = self.plan + 0.3 * np.sqrt(energy / len(self.plan)) * smooth_plans(
                self._rng, self._candidates, *self.plan.shape
            )
        if self._guide:
            self._follow_guide(self._guide, x, step, energy)
        _, step_size = self._improve(x, step, self.plan, energy, candidates, iterations)
        self._step_size = max(step_size, 0.02)  # noise moves the optimum at every step
        return self.plan[step + self._delay]

    def _follow_guide(self, guide: Guide, x: Array, step: int, energy: float) -> None:
        task = self._task
        if self._before is not None:
            guide.learn(self._before, task.trim_input + task.input_scale * self.plan[step - 1], x)
            self._problem.matrix[:] = task.basis_matrix(guide.matrix)
        plans = guide.plan(x, step, self.plan, energy), self.plan
        self.plan = min(
            plans, key=lambda plan: self._improve(x, step, plan, energy, self._none, 0)[0]
        )

    def _improve(
        self, x: Array, step: int, plan: Array, energy: float, candidates: Array, iterations: int
    ) -> tuple[float, float]:
        return shooting.improve(
            self._problem,
            x,
            step,
            plan,
            self._gram,
            energy,
            candidates,
            iterations,
            self._step_size,
        )

    def record(self, x: Array | None, step: int, sent: Array) -> None:
        """Note what was really sent, in budget units, and the state if it is known."""
        self.plan[step + self._delay], self._before = sent, x
        if x is not None:
            shooting.add_step(self._problem, x, self.plan[step], self._gram)


def smooth_plans(rng: np.random.Generator, count: int, steps: int, n_u: int) -> Array:
    """(count, steps, n_u) random plans of about unit power, from near constant to near white."""
    waves = _waves(steps)
    spectrum = np.arange(1.0, waves.shape[1] + 1)[:, None] ** -rng.uniform(0, 2.5, (count, 1, 1))
    spectrum /= np.sqrt(np.sum(spectrum**2, axis=1, keepdims=True) * n_u)
    return waves @ (spectrum * rng.standard_normal((count, waves.shape[1], n_u)))


@lru_cache(maxsize=8)
def _waves(steps: int) -> Array:
    return np.sqrt(2) * np.cos(
        np.pi * np.outer(np.arange(steps) + 0.5, range(min(steps, 32))) / steps
    )


@lru_cache(maxsize=32)
def _normal_samples(n_x: int) -> Array:
    """(n_x, lanes), evenly covering the normal distribution in each row."""
    quantiles = ndtri((np.arange(_LANES) + 0.5) / _LANES)
    return np.random.default_rng(0).permuted(np.tile(quantiles, (n_x, 1)), axis=1)


def _home(task: Task) -> tuple[Array, Array]:
    """The start, and how near to it a driven reset must come: infinite where nothing is asked."""
    tolerance = np.full(len(task.states), np.inf)
    if task.robot and task.fallback and task.robot.reset.mode in (None, "fallback"):
        tolerance[:] = task.robot.reset.tolerances(task.states)
        tolerance[np.isin(task.states, task.angles)] = np.inf
    return task.start_state, tolerance


def _problem(
    model: Model, aim: Aim, constraints: SoftConstraints | None, gram: Array
) -> shooting.Problem:
    task, compiled = model.task, kernels(model.task)
    n_x, n_phi = len(task.states), len(task.features)
    endless = np.full(n_x, np.inf)
    low, high, size, box = constraints or (-endless, endless, endless, task.input_bounds)
    inputs = np.vstack(
        [
            task.trim_input,
            task.input_scale,
            (box - task.trim_input) / task.input_scale,
            task.max_change / task.input_scale,
        ]
    )
    seen = np.array([task.start_state] * 2) if model.reach is None else model.reach
    span = _FENCE * (seen[1] - seen[0]) + np.where(seen[1] > seen[0], 0.0, 1e6)
    stiffness = _STIFFNESS / task.horizon / size**2
    span = np.maximum(span, np.where(np.isfinite(size), 20 * size, 0.0))

    jitter = np.zeros((n_x, 1))
    smoothed = task.feature_map.local_peaks.any() and not aim.samples and aim.kind != TASK_COST
    if smoothed and task.horizon * _LANES * n_phi**2 < _STEP_WORK / 4:
        jitter = covariance_root(model.dynamics.noise) @ _normal_samples(n_x)

    weight = np.zeros_like(gram) if aim.weight is None else np.ascontiguousarray(aim.weight)
    by_cost = aim.kind == TASK_COST
    return shooting.Problem(
        compiled.basis,
        compiled.basis_pullback,
        compiled.cost_with_gradient if by_cost else 0,
        aim.kind,
        model.delay,
        task.dt,
        0.0 if by_cost else criterion(aim.kind, gram.copy(), weight, np.empty_like(gram)),
        weight,
        task.basis_matrix(model.matrix if aim.matrix is None else aim.matrix),
        inputs,
        np.vstack([low, high, stiffness, seen[0] - span, seen[1] + span, *_home(task)]),
        jitter,
        task.context(),
    )

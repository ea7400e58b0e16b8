"""Trajectory optimisation on one model: the compiled iLQR with its problem and its scratch."""

from dataclasses import dataclass

import numpy as np

from task_explore.control import ilqr, riccati
from task_explore.control.soft_limits import MARGIN, soft_limits
from task_explore.records import Array
from task_explore.task.curvature import cost_kernels
from task_explore.task.kernels import kernels
from task_explore.task.task import Task

_MEMORY = 2000  # horizons after which the tail is discounted away
_RATE_MARGIN = 0.2  # of a rate limit
_CONTINUATION = (1e-3, 1e-2, 1e-1, 1.0)


@dataclass
class Plan:
    """In the layout of `ilqr.py`."""

    stages: Array
    tail: Array
    cost: float = np.inf
    late: float = np.inf  # the mean cost of a stage in its last quarter

    @property
    def path(self) -> Array:
        """(stages, n_z)."""
        return self.stages[:, 0]

    @property
    def score(self) -> float:
        """By which plans compete. Where a plan ends, the robot will stay."""
        return self.cost + len(self.stages) * self.late

    def copy(self) -> "Plan":
        return Plan(self.stages.copy(), self.tail.copy(), self.cost, self.late)


def state_size(task: Task) -> int:
    """Of s: with rate limits, the input sent before is a part of it."""
    return len(task.states) + len(task.inputs) * bool(task.rate_limits)


def stage_work(task: Task) -> float:
    """Roughly the seconds that one iteration takes for each stage.

    Effort is budgeted by this count and never by a clock, so results repeat on any machine.
    """
    n_z, n_learned = state_size(task) + len(task.inputs), len(task.learned_rows)
    slopes = np.count_nonzero(task.basis.uses)
    riccati = n_z**2 * (n_learned + 3 * len(task.inputs) + 4)
    return (400 + 0.8 * riccati + 0.3 * slopes * (n_learned + 6) + 3 * len(task.basis)) * 1e-9


class Optimiser:
    """Plans of `steps` steps on the model A. `price` is that of `charge`.

    `span` (n_x,) is how far each state moves in the task.
    """

    def __init__(
        self, task: Task, matrix: Array, steps: int, price: float = 0.0, span: Array | float = 1.0
    ) -> None:
        self.task, self.steps, self.n_s = task, steps, state_size(task)
        n_x, n_u, stages = len(task.states), len(task.inputs), steps + 1
        n_s, n_z = self.n_s, self.n_s + n_u
        self.first = n_s - n_x  # where x begins in z
        slopes, costs = kernels(task).basis_with_slopes, cost_kernels(task)
        full, (low, high, room) = task.basis_matrix(matrix), soft_limits(task)
        reach = np.ptp(task.input_bounds, axis=0) / 2
        self.amplitude = np.where(reach < np.inf, reach, 2 * task.input_scale * np.sqrt(task.power))
        self._stiffness = np.isfinite([low, high]).any(axis=0) / (MARGIN * room) ** 2
        period = 2 * np.pi * np.isin(task.states, task.angles)
        used = task.basis_matrix(np.ones_like(matrix))
        extents = used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)
        self.problem = riccati.Problem(
            kernels(task).basis,
            slopes.address,
            costs.cost,
            costs.derivatives,
            1 - 1 / (_MEMORY * max(task.horizon, steps)),
            full,
            np.column_stack(extents),
            np.array([slopes.rows, slopes.columns], dtype=np.intp),
            np.array(costs.used, dtype=np.intp),
            np.vstack([task.input_bounds, task.max_change, self.amplitude, np.zeros(n_u)]),
            np.vstack([low, high, self._stiffness, period, np.broadcast_to(span, n_x)]),
        )
        self.work = riccati.Work(
            np.empty((stages, n_z)),
            np.empty((n_x + n_u, stages)),
            np.empty((1 + len(task.goal), stages)),
            np.empty(stages),
            np.empty((len(task.basis) + len(slopes.rows), stages)),
            np.empty((n_s, n_z, stages)),
            np.empty((len(costs.used) * (len(costs.used) + 3) // 2, stages)),
            np.empty((stages, n_z + 1, n_z)),
            np.empty((stages, n_s + 1, n_s)),
            np.empty((n_z + 1, n_z)),
            np.empty(n_u),
        )
        self._times = task.dt * np.arange(stages)
        self.limited = bool(self._stiffness.any() or task.rate_limits)
        self.aim(task.context())
        self.charge(price)

    def aim(self, context: Array) -> None:
        """Set the time at which plans begin, and the goal."""
        self.work.context[:] = context[:, None]
        self.work.context[0] += self._times

    def state(self, x: Array, previous: Array) -> Array:
        """s (..., n_s)."""
        if not self.first:
            return x
        return np.concatenate([np.broadcast_to(previous, (*x.shape[:-1], self.first)), x], axis=-1)

    def open_loop(self, path: Array) -> Plan:
        """A plan with this path (stages, n_z), no feedback and no tail."""
        stages = np.zeros((self.steps + 1, 1 + len(self.amplitude), path.shape[-1]))
        stages[:, 0] = path
        return Plan(stages, np.zeros((self.n_s + 2, self.n_s)))

    def held(self, plan: Plan, backups: int) -> Plan:
        """`plan` with the gains that hold the robot to its path. `work` then describes it."""
        riccati.linearise(self.problem, self.work, plan.stages)
        if np.isnan(
            riccati.backward(self.problem, self.work, plan.stages, plan.tail, backups, 1e-9)
        ):
            plan.stages[:, 1:], self.work.held[:] = 0.0, 1.0
        return plan

    def stepped(self, points: Array) -> tuple[Array, Array]:
        """For one (x, u) a stage: the next states, and their Jacobians in x."""
        plan = self.open_loop(np.hstack([points[:, : self.first], points]))
        riccati.linearise(self.problem, self.work, plan.stages)
        matrix, x = self.problem.matrix, slice(self.first, self.n_s)
        basis, jacobians = self.work.slopes[: matrix.shape[1]], self.work.jacobians[x, x]
        return (matrix @ basis).T, np.clip(jacobians.transpose(2, 0, 1), -1e6, 1e6)

    def distances(self, paths: Array, s: Array, span: Array) -> Array:
        """(...): the squared distance in spans from each stage (..., n_z) to `s`."""
        off = paths[..., self.first : self.n_s] - s[self.first :]
        off -= self.problem.states[riccati.PERIOD] * np.rint(off / (2 * np.pi))
        return (off * off) @ span**-2.0

    def moved(self, plan: Plan, s: Array, steps: int) -> Plan:
        """`plan`, in place: moved on by `steps`, and by whole turns towards `s`."""
        stages, inputs = plan.stages[None], np.empty((1, len(self.amplitude)))
        ilqr.follow(self.problem.states, stages, plan.tail[None], s[None], steps, inputs)
        return plan

    def charge(self, price: float) -> None:
        """Set what it costs to pass a limit by its margin for a step."""
        self._price = price
        self.problem.states[riccati.STIFFNESS] = price * self._stiffness
        self.problem.inputs[riccati.RATE_STIFFNESS] = (
            price / (_RATE_MARGIN * self.task.max_change) ** 2
        )

    def improved(
        self, plan: Plan, s: Array, iterations: int, backups: int = 0, cold: bool = False
    ) -> Plan:
        """`plan`, started from `s` and improved in place. Its cost is infinite if it diverges.

        Newton's method jams against a stiff penalty from inside. So for a `cold` plan, and one that
        jams, the penalties start soft and are raised in steps (continuation).
        """
        arguments, price = (self.problem, self.work, plan.stages, plan.tail, s), self._price
        softens = self.limited and price > 0 and iterations > 0
        if not (cold and softens):
            plan.cost, plan.late, cold = ilqr.improve(*arguments, iterations, backups)
        for share in _CONTINUATION if cold and softens else ():
            self.charge(share * price)
            plan.cost, plan.late, _ = ilqr.improve(*arguments, iterations // 4 + 1, backups // 4)
        return plan

    def best(self, plans: list[Plan], s: Array, rounds: list[tuple[int, int, int]]) -> Plan:
        """Successive halving. Each round is: how many go on, their iterations, and backups."""
        cold = True
        for count, iterations, backups in rounds:
            plans = [self.improved(plan, s, iterations, backups, cold) for plan in plans[:count]]
            cold = cold and not iterations
            plans.sort(key=lambda plan: plan.score)
        return plans[0]

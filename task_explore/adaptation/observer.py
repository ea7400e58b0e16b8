"""Offset-free control: a disturbance observer, and the steady-state target that cancels it.

With a disturbance d on the model's next state, the target (dx, du) solves (I - A) dx - B du = d.
The robot under u = policy(x - dx) + du then moves as the model does under the policy.
"""

import numpy as np

from task_explore.models.dynamics import Dynamics, linearise
from task_explore.records import Array
from task_explore.safety.constraints import MARGIN, Constraints
from task_explore.task.task import Task

SLOWEST = 2000.0  # steps over which a disturbance is averaged at last
_DRIFT, _DRIFT_SIGMAS = 256.0, 6.0  # the window and the threshold for one too small for an alarm
_REFRESH = 5  # steps between linearisations
# The weights, against an unmet equation, of moving a state in the cost, another state, an input.
_COSTLY, _FREE, _INPUT = 1e-1, 3e-3, 1e-3


class DisturbanceObserver:
    """A running mean of the errors. It is zero until a test finds a bias, and so costs nothing.

    Each finding shortens the mean's window, which then grows again with the time since.
    """

    def __init__(self, task: Task, dynamics: Dynamics, reach: Array | None) -> None:
        self._task, self._matrix = task, dynamics.matrix
        n = len(task.learned_rows)
        self.disturbance, self._drift = np.zeros((2, n))
        self._windows, self.engaged = np.full(n, np.inf), False
        # Stable behind the delay, even if the inputs have become four times as strong.
        self._fastest = max(4.0 * (dynamics.delay + 1), 0.1 / task.dt)
        constraints, n_x = Constraints(task, reach, None), len(task.measured)
        spans = np.ptp(constraints.reach, axis=0)[:n_x] / 2
        self._sizes = np.concatenate([np.where(spans > 0, spans, 1.0), constraints.amplitude])
        x, u = np.hsplit(np.diag(self._sizes), [n_x])
        self._steady = np.hstack([task.at_rest(x, u), u]).T  # a lasting shift moves the past too
        costly = task.cost_formula.uses[0, :n_x]
        weights = np.append(np.where(costly, _COSTLY, _FREE), [_INPUT] * len(task.inputs))
        self._ridge = np.diag(weights**2)
        self._active = ~np.isin(task.measured, task.passive_states)
        # The safety filter sees the shifted state, so a shift must fit in the margin that it keeps.
        room = np.where(constraints.limited, MARGIN * constraints.size, np.inf)[:n_x]
        self._most = np.append(room, [np.inf] * len(task.inputs)) / self._sizes
        self._solver, self._steps, self._growth = np.zeros((len(self._sizes), n)), 0, 1.0

    def quicken(self, window: float) -> None:
        """A bias has shown over this many steps."""
        self._windows = np.minimum(self._windows, max(window / 2, self._fastest))
        self.engaged, self._growth = True, 0.25  # the bias may move as it is cancelled

    def update(self, error: Array, noise: Array) -> None:
        """Take in a step's error, less `disturbance`, and the standard deviation of its noise."""
        self._drift += (error / noise - self._drift) / _DRIFT
        drifting = np.abs(self._drift) > _DRIFT_SIGMAS / np.sqrt(2 * _DRIFT)
        if drifting.any():
            self._windows[drifting] = np.minimum(self._windows[drifting], _DRIFT / 2)
            self._drift[drifting], self.engaged = 0.0, True
        if self.engaged:
            self.disturbance = self.disturbance + error / self._windows
            self._windows += (self._windows < SLOWEST) * self._growth

    def restart(self, disturbance: Array, window: float = np.inf) -> None:
        """Go on from a mean over so many steps. By default it is held until a test finds a bias."""
        self.disturbance, self._growth = disturbance, 1.0
        self.engaged = bool(disturbance.any() or window < np.inf)
        self._windows.fill(window)
        self._drift.fill(0.0)

    def target(self, x: Array, u: Array) -> tuple[Array, Array]:
        """(dx, du) about this state and input, by regularised least squares."""
        n_x = len(self._active)
        if self._steps % _REFRESH == 0:
            with np.errstate(all="ignore"):
                slopes = linearise(self._task, self._matrix, x, u)[:n_x]
                rows = self._steady[:n_x] - slopes @ self._steady
                weights = self._active / np.maximum(np.linalg.norm(rows, axis=1), 1e-100)
                rows = rows * weights[:, None]
            if np.isfinite(rows).all():
                solver = np.linalg.solve(rows.T @ rows + self._ridge, rows.T) * weights
                self._solver = solver[:, self._task.learned_rows]
        self._steps += 1
        wanted = self._solver @ self.disturbance
        shift = self._steady @ np.minimum(np.maximum(wanted, -self._most), self._most)
        return shift[: len(x)], shift[len(x) :]

"""Whether the fallback makes things worse. It needs no model, and no place to call home."""

from collections import deque

import numpy as np

from task_explore.records import Array
from task_explore.runtime.monitor.scales import dead_band
from task_explore.task.task import Task


class Divergence:
    """Call `update` at each step. It judges stretches in which inputs push as the fallback does.

    A sound fallback may let a state run on, but once its input acts it slows that state. So the
    tests are on second differences, of means over the thirds of a window twice the longest delay.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._band = task, dead_band(task)
        self._third = max(3, -(-2 * task.max_delay_steps // 3))
        self._recent: deque[Array] = deque(maxlen=3 * self._third)
        self.restart()

    def restart(self) -> None:
        """Something else has had the robot."""
        self._recent.clear()
        self._demand_before = np.full(len(self._task.inputs), np.inf)  # as its growth began
        self._unslowed, self._fastest = np.zeros((2, len(self._task.states)))  # steps, and pace
        self._outside = self._inside = 0
        self._worst = self._worst_before = 0.0
        self._last_excess = np.inf  # a horizon of steps outside ago

    def update(self, x: Array, u: Array, before: Array | None = None) -> str:
        """`u` is about to be sent at `x`. Returns why the fallback must give way, if it must."""
        task, n_x = self._task, len(x)
        wanted = task.fallback_input(x, before=before)
        own = task.limit_input(wanted) - task.trim_input
        shortfall = np.abs(own) - np.sign(own) * (u - task.trim_input)
        if not (shortfall <= np.maximum(self._band, np.abs(own)) / 2).all():
            self.restart()
            return ""
        self._recent.append(np.concatenate([x, np.abs(wanted - task.trim_input)]))
        if alarm := self._fails_to_hold(x):
            return alarm
        if len(self._recent) < 3 * self._third:
            return ""
        means = np.reshape(self._recent, (3, self._third, -1)).mean(axis=1)
        earlier, later = np.diff(means, axis=0)
        latest = self._recent[-1] - self._recent[-1 - self._third]
        # How each trend has kept up. A push is a step, which is too sudden and does not go on.
        with np.errstate(all="ignore"):
            gain = np.nan_to_num(
                np.minimum(later / earlier, latest / later) * (later / earlier < 5)
            )
        moves, demand = later[:n_x], means[:, n_x:]

        # Positive feedback: the demand grows ever faster, and so does a motion that feeds it.
        growing = (later[n_x:] > 0) & (gain[n_x:] >= 0.98)
        before = np.where(growing, np.minimum(self._demand_before, demand[0]), np.inf)
        self._demand_before = before
        growth = (demand[2] - np.minimum(before, demand[2])) / np.maximum(before, self._band)
        which, feeding = int(growth.argmax()), np.zeros(n_x, bool)
        if growth[which] > 1:
            slopes = task.fallback_law.jacobian(x, task.context())[which, :n_x]
            share = np.sign(own[which]) * slopes * moves / later[n_x + which]
            feeding = (share > 0.1) & (gain[:n_x] > 1.1)
        if growth[which] > 2 and feeding.any():
            return self._worse(int(feeding.argmax()), "runs away ever faster", which)

        # Less will do at a limit: where the demand saturates, only that the state has never slowed.
        self._fastest = np.maximum(self._fastest * (self._unslowed > 0), np.abs(moves))
        kept_up = (gain[:n_x] > 0.95) & (np.abs(latest[:n_x]) > 0.95 * self._fastest)
        self._unslowed = (self._unslowed + 1) * kept_up
        low, high = task.state_bounds
        leaving = np.where(moves > 0, x + moves > high, x + moves < low)
        if (runaway := leaving & (feeding | (self._unslowed > self._third))).any():
            strongest = int(np.argmax(demand[2] / self._band))
            return self._worse(int(runaway.argmax()), "heads past its limit unbraked", strongest)
        return ""

    def _fails_to_hold(self, x: Array) -> str:
        """One swing outside may be momentum. A wider second one, or no way back, is not."""
        task = self._task
        excess = np.maximum(task.state_bounds[0] - x, x - task.state_bounds[1])
        if excess.max() <= 0:
            self._inside += 1
            if self._inside > 2 * self._third:
                self._worst_before = self._worst
            return ""
        self._inside, self._outside = 0, self._outside + 1
        self._worst = max(self._worst, float(excess.max()))
        overdue = False
        if self._outside % max(task.horizon, 9 * self._third) == 0:
            overdue = excess.max() > 0.9 * min(self._worst, self._last_excess)
            self._last_excess = float(excess.max())
        if overdue or 0 < self._worst_before < self._worst:
            return (
                f"the fallback does not keep '{task.states[excess.argmax()]}' inside its limits: "
                "the robot is stuck, or the gains do not suit the delay or the load"
            )
        return ""

    def _worse(self, state: int, how: str, which: int) -> str:
        return (
            f"the fallback makes things worse: '{self._task.states[state]}' {how}. Most likely "
            f"the sign of '{self._task.inputs[which]}' is reversed, in the wiring, the binding or "
            "`fallback`; or else that input does not reach the motors"
        )

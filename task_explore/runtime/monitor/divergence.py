"""Whether the fallback makes things worse. It needs no model, and no place to call home."""

from collections import deque

import numpy as np

from task_explore.plants.homing import reset_spec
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
        self._timeout = reset_spec(task).timeout
        self._recent: deque[Array] = deque(maxlen=3 * self._third)
        self.restart()

    def restart(self) -> None:
        """Something else has had the robot."""
        self._recent.clear()
        self._demand_before = np.full(len(self._task.inputs), np.inf)  # as its growth began
        self._unslowed = np.zeros(len(self._task.states))  # steps
        self._outside = self._inside = 0
        self._worst = self._worst_before = 0.0

    def update(self, x: Array, u: Array) -> str:
        """`u` is about to be sent at `x`. Returns why the fallback must give way, if it must."""
        task, n_x = self._task, len(x)
        wanted = task.fallback_input(x)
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
        gain = np.where(earlier * later > 0, later / np.where(earlier == 0, 1.0, earlier), 0.0)

        # Positive feedback: the demand grows ever faster, and so does the motion.
        growing = (later[n_x:] > 0) & (gain[n_x:] >= 1)
        before = np.where(growing, np.minimum(self._demand_before, means[0, n_x:]), np.inf)
        self._demand_before = before
        tripled = means[2, n_x:] > before + 2 * np.maximum(before, self._band)
        low, high = task.state_bounds
        if tripled.any():
            which = int(tripled.argmax())
            slopes = task.fallback_law.jacobian(x, task.context())[which, :n_x]
            share = np.sign(wanted - task.trim_input)[which] * slopes * later[:n_x]
            faster = (share > later[n_x + which] / 10) & (gain[:n_x] > 1.1)
            if faster.any():
                return self._worse(int(faster.argmax()), "runs away ever faster", which)

        # Where the demand saturates: the robot reaches a limit, and has never slowed.
        self._unslowed = (self._unslowed + 1) * (gain[:n_x] > 0.95)
        ahead = x + 2 * later[:n_x]
        leaving = np.where(later[:n_x] > 0, ahead > high, ahead < low)
        if (runaway := leaving & (self._unslowed > self._third)).any():
            strongest = int(np.argmax(means[2, n_x:] / self._band))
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
        if 0 < self._worst_before < self._worst or self._outside * task.dt > self._timeout:
            return (
                f"the fallback does not keep '{task.states[excess.argmax()]}' inside its limits: "
                "its gains are too high for the delay, or too low for the load"
            )
        return ""

    def _worse(self, state: int, how: str, which: int) -> str:
        return (
            f"the fallback makes things worse: '{self._task.states[state]}' {how}. Most likely "
            f"the sign of '{self._task.inputs[which]}' is reversed, in the wiring, the binding or "
            "`fallback`; or else that input does not reach the motors"
        )

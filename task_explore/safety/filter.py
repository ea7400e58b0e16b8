"""The predictive safety filter: the nearest input after which a backup law keeps the limits."""

from enum import Enum
from itertools import chain

import numpy as np

from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.safety.backup import backup_gains
from task_explore.safety.constraints import Constraints
from task_explore.safety.prediction import sample_models, violation
from task_explore.task.task import Task

_SHARES = (0.5, 0.25, 0.1, 0.03)  # of the way from the backup's input to the one that is wanted
_DOUBT = 0.3  # a violation above which the model cannot tell better inputs from worse


class Mode(Enum):
    """Where an input came from."""

    PASS = "the input that was wanted"
    BLEND = "drawn towards the backup law's"
    BACKUP = "the backup law's"
    PROBE = "the backup law's, with a dither"


class SafetyFilter:
    """The filter for one model. `sent` is always the inputs so far, padded to cover the delay.

    The backup law is the task's `fallback`, or else an LQR that is chosen from the state `x`.
    On a rough model, give the `present` gain: it is then changed only as far as is needed.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        constraints: Constraints,
        x: Array,
        sent: list[Array],
        rng: np.random.Generator,
        present: Array | None = None,
    ) -> None:
        self.task, self.dynamics, self.constraints = task, dynamics, constraints
        self.models = sample_models(task, dynamics, constraints, rng)
        self.by_state = np.zeros(len(task.states))  # the parts of the last violation
        if not task.fallback and (dynamics.transitions or task.nominal):
            self._choose_gain(x, sent, present)
        self.helpless = not (task.fallback or self.models.gain.any())
        self.doubt = 0.0 if self.helpless else _DOUBT
        self.violation(x, 0.0, sent, sent[-1], 0.0)  # any compiling is done before the robot moves

    def __call__(
        self, x: Array, time: float, sent: list[Array], wanted: Array
    ) -> tuple[Array, Mode, float]:
        """The input to send, its mode, and the violation that it leaves.

        Where even the backup law has a violation, an input passes if it has no more.
        """
        if self.violation(x, time, sent, wanted, 0.0) == 0:
            return wanted, Mode.PASS, 0.0
        backup = self.backup(x, time, sent[-1])
        most = self.violation(x, time, sent, backup)
        if most > self.doubt:
            return backup, Mode.BACKUP, most
        if most and (found := self.violation(x, time, sent, wanted, most)) < most:
            return wanted, Mode.PASS, found
        return *self.blend(x, time, sent, backup, wanted, most), most

    def blend(
        self, x: Array, time: float, sent: list[Array], backup: Array, wanted: Array, most: float
    ) -> tuple[Array, Mode]:
        """The boldest input on the way from `backup` to `wanted` with no violation above `most`."""
        for share in _SHARES:
            u = backup + share * (wanted - backup)
            if self.violation(x, time, sent, u, most) <= most:
                return u, Mode.BLEND
        return backup, Mode.BACKUP

    def violation(
        self, x: Array, time: float, sent: list[Array], u: Array, most: float = np.inf
    ) -> float:
        """Of the constraints, if `u` is sent now and the backup law follows."""
        queue = np.array([*sent[len(sent) - self.dynamics.delay :], u])
        return float(violation(self.models, x, float(time), queue, most, self.by_state))

    def backup(self, x: Array, time: float, previous: Array | None) -> Array:
        """The backup law's input."""
        task, gain = self.task, self.models.gain
        with np.errstate(all="ignore"):
            u = task.fallback_input(x, time) + gain[:, :-1] @ x + gain[:, -1]
        return task.limit_input(np.where(np.isfinite(u), u, task.trim_input), previous)

    def _choose_gain(self, x: Array, sent: list[Array], present: Array | None) -> None:
        """The first law with no violation, or else the one with least; on the stated inputs."""
        gain, box = self.models.gain, self.models.inputs[:2]
        box[:], best, least = self.task.input_bounds, gain.copy(), np.inf
        laws = backup_gains(self.task, self.dynamics, self.constraints, gently=present is not None)
        for law in chain(laws, [best]) if present is None else chain([best, present], laws):
            gain[:] = law
            found = self.violation(x, 0.0, sent, self.backup(x, 0.0, sent[-1]), least)
            if found < least:
                best, least = law, found
            if not least:
                break
        gain[:], box[:] = best, self.constraints.authority

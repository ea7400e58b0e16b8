"""What a policy that plans adds to exploration: its own plan, on a model refitted at every step."""

import numpy as np

from task_explore.control.design import Foresight
from task_explore.model import Model
from task_explore.models.dynamics import covariance_root
from task_explore.records import Array, is_number
from task_explore.safety.constraints import SoftConstraints, hull

_SURPRISE = 4.0  # standard deviations: a step that misses by more counts for less


class Guide:
    """One episode's. `matrix` is the posterior mean of A, given the episode's steps so far too.

    No gradient search from random inputs finds a swing-up, or holds one. The policy's plan does, so
    it competes with the explorer's own at every step, by the explorer's objective.
    """

    def __init__(self, model: Model, foresight: Foresight) -> None:
        self._task, self._foresight, self._delay = model.task, foresight, model.delay
        self.matrix, self._roots = model.matrix.copy(), covariance_root(model.dynamics.covariance)
        rows, dynamics = model.task.learned_rows, model.dynamics
        self._noise = (np.diag(dynamics.noise) + 2 * dynamics.sensor_noise)[rows] + 1e-300
        self._turn = 2 * np.pi * np.isin(model.learned_states, model.task.angles)

    def fenced(self, constraints: SoftConstraints | None, reach: Array) -> SoftConstraints:
        """`constraints`, with each state that the task sweeps kept to its and the data's range.

        Found features hold only near the data. Going further gives the most leverage on them, but
        brings in dynamics that the task never meets, and that the model must then fit as well.
        """
        task, region = self._task, self._foresight.region
        endless = np.full(len(task.states), np.inf)
        low, high, size, inputs = constraints or (-endless, endless, endless, task.input_bounds)
        swept = (2 * np.ptp(region, axis=0) > np.ptp(reach, axis=0)) & np.isinf(size)
        swept &= ~np.isin(task.states, task.angles)
        fence = hull(region, reach)
        low, high, size = np.where(swept, [*fence, np.ptp(fence, axis=0) / 2], [low, high, size])
        return SoftConstraints(low, high, size, inputs)

    def learn(self, x: Array, acting: Array, following: Array) -> None:
        """A Kalman update of each row of A, in Potter's square-root form."""
        features = self._task.phi(x, acting)
        if not is_number(features).all():
            return
        miss = following[self._task.learned_rows] - self.matrix @ features
        miss -= self._turn * np.rint(miss / (2 * np.pi))
        along = features @ self._roots
        doubt = np.square(along).sum(axis=1)
        variance = np.maximum(doubt + self._noise, (miss / _SURPRISE) ** 2)
        gain = (self._roots @ along[..., None])[..., 0] / variance[:, None]
        self.matrix += gain * miss[:, None]
        shrunk = gain / (1 + np.sqrt(1 - doubt / variance))[:, None]
        self._roots -= shrunk[..., None] * along[:, None]

    def plan(self, x: Array, step: int, plan: Array, energy: float) -> Array:
        """`plan`, with the policy's inputs from `step` on for as long as `energy` lasts."""
        task, first = self._task, step + self._delay
        sent = task.trim_input + task.input_scale * plan[max(step - 1, 0) : first]
        inputs = self._foresight.inputs(self.matrix, x, step, sent)
        rows = np.minimum(np.arange(len(plan) - first), len(inputs) - 1)
        ahead = (inputs[rows] - task.trim_input) / task.input_scale
        ahead[np.square(ahead).sum(axis=1).cumsum() > energy] = 0.0
        return np.vstack([plan[:first], ahead])

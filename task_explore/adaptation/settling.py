"""Where a policy settles on its model: rollouts with no noise, judged by their last quarter."""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from task_explore.adaptation.policy import nudged
from task_explore.control.policy import Policy
from task_explore.model import Model
from task_explore.models.dynamics import predict
from task_explore.models.rollout import rollout
from task_explore.records import Array
from task_explore.safety.policy import FilteredPolicy
from task_explore.task.task import Goal

WORTH = 0.02  # of an episode's cost: the least that is worth acting on
HINDRANCE = 0.25  # of the settled cost, which the safety filter may add


class Settling:
    """From the state `x` of `model.full`, at this `time`. Costs are those of a horizon."""

    def __init__(self, model: Model, x: Array, goal: Goal, time: float) -> None:
        self._model, self._task, self._x, self._goal = model, model.full.task, x, goal
        steps = min(4 * self._task.horizon, 1000)
        self._times, self._settled = (
            time + self._task.dt * np.arange(steps),
            slice(-steps // 4, None),
        )
        self._none = np.zeros((1, len(self._task.inputs)))

    def feedforward(self, usual: float) -> Array:
        """The constant input that lowers the cost most: a user's law may have none to tune.

        One Gauss-Newton step, which one more rollout must bear out. `usual` is a typical cost.
        """
        task, law, n_u = self._task, self._model.full.law(), len(self._task.inputs)
        unit = 0.01 * task.input_scale * np.sqrt(task.power)
        plain, *others = self._paths(law, np.eye(n_u + 1, n_u, k=-1) * unit)
        slopes, before = np.array(others) - plain, self._cost(plain)

        def cost(multiples: Array) -> float:
            path = plain + np.tensordot(multiples, slopes, 1)
            return self._cost(path) / (abs(before) + abs(usual) + 1e-300)

        with np.errstate(all="ignore"):
            bias = np.nan_to_num(minimize(cost, np.zeros(n_u), tol=1e-9).x) * unit
        after = self._cost(self._paths(law, bias[None])[0])
        return bias if after < before - WORTH * abs(before) else np.zeros(n_u)

    def is_held_back(self, bias: Array | float, usual: float) -> bool:
        """Whether the safety filter keeps the robot from where the law would take it."""
        policy, law = nudged(self._model, bias, None)
        if not isinstance(policy, FilteredPolicy):
            return False
        filtered, free = (self._cost(self._paths(each, self._none)[0]) for each in (policy, law))
        return filtered > free + HINDRANCE * abs(free) + WORTH * abs(usual)

    def _paths(self, policy: Policy, biases: Array) -> Array:
        """(count, steps, n_x + n_u): the settled part, for each constant added to the input."""
        task, full = self._task, self._model.full

        def law(x: Array, step: int, sent: list[Array]) -> Array:
            recent = sent[-1 - full.delay :]
            return policy(x, None, self._goal, time=self._times[step], history=recent) + biases

        advance, starts = partial(predict, task, full.dynamics), np.tile(self._x, (len(biases), 1))
        path = rollout(task, advance, starts, law, len(self._times), delay=full.delay)
        return np.concatenate([path.states[:-1], path.inputs], axis=2)[self._settled].swapaxes(0, 1)

    def _cost(self, path: Array) -> float:
        x, u = np.hsplit(path, [len(self._x)])
        with np.errstate(all="ignore"):
            costs = self._task.step_cost(x, u, self._times[self._settled], self._goal)
        return self._task.horizon * float(np.nan_to_num(costs.mean(), nan=np.inf))

"""A `policy` block: the user's own law, tuned by Monte Carlo policy search."""

from typing import Any

import numpy as np

from task_explore.control.design import ControllerDesign
from task_explore.control.parametric_hessian import parametric_hessian_root
from task_explore.control.policy import Policy
from task_explore.control.rollouts import Rollouts, episode_work
from task_explore.control.search import Landscape, best_parameters
from task_explore.control.stability import runaway_state
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

_SEARCH_SECONDS = 1.5  # roughly, at full effort
_SECONDS_A_ROLLOUT, _NOISE_VALUES = 2.5e-5, 4e6


class ParametricPolicy(Policy):
    """The task file's own law, at given parameters."""

    source_key = "policy.inputs"

    def __init__(self, task: Task, dynamics: Dynamics, parameters: Array) -> None:
        super().__init__(task, dynamics)
        self.parameters = parameters

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        return self.task.policy_law(x, context, self.parameters)

    def quick_cost(
        self, task: Task, dynamics: Dynamics, rng: np.random.Generator, rollouts: int
    ) -> float | None:
        """By compiled rollouts, as many as take about as long as `rollouts` would in NumPy."""
        delay = self.dynamics.delay
        if dynamics.delay != delay or (delay and task is not self.task):
            return None
        most = _NOISE_VALUES / (task.horizon * len(task.states))
        count = min(rollouts * _SECONDS_A_ROLLOUT / episode_work(task, delay), most)
        episodes = Rollouts(
            task, dynamics, rng, max(count, rollouts), believed=self.dynamics.matrix
        )
        return float(episodes.mean_costs(self.parameters)[0])

    def describe(self) -> dict[str, Any]:
        values = dict(zip(self.task.parameters, self.parameters.tolist(), strict=True))
        return {"kind": "parametric", "parameters": values, "inputs": dict(self.task.policy.inputs)}


class Design(ControllerDesign):
    """The parameters are the task file's."""

    hessians_averaged = 3  # a sampled Hessian is noisy
    remedy = ", and widen the parameters' ranges or add feedback on it"

    def policy(self, dynamics: Dynamics, parameters: Array) -> ParametricPolicy:
        return ParametricPolicy(self.task, dynamics, parameters)

    def optimise(self, dynamics: Dynamics, rng: np.random.Generator, effort: float) -> Array:
        return best_parameters(self.task, dynamics, rng, _SEARCH_SECONDS * effort)

    def hessian_root(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator, effort: float
    ) -> Array:
        # Exploration needs the Hessian more than the policy, so it keeps more of its share.
        return parametric_hessian_root(self.task, dynamics, parameters, rng, min(2.7 * effort, 1.0))

    def runaway_state(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator
    ) -> int | None:
        return runaway_state(Landscape(self.task, dynamics, rng).growth(parameters[None])[0])

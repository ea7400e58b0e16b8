"""The explorers. Each says, once an episode, what the planner should pursue."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from task_explore.control.design import controller_design
from task_explore.errors import UsageError, not_one_of
from task_explore.exploration import objectives
from task_explore.exploration.objectives import Aim, pink_multisine, random_inputs
from task_explore.exploration.oed_explorer import DynamicOedExplorer
from task_explore.model import Model
from task_explore.records import Array


class Explorer(Protocol):
    """Pass an object of this kind to `Learner` in place of a name to explore in your own way."""

    def aim(self, model: Model, rng: np.random.Generator) -> Aim | Array:
        """An objective for the planner, or the inputs themselves: (horizon, n_u) in budget units.

        Either way the budget and the limits hold.
        """


class _Random:
    def aim(self, model: Model, rng: np.random.Generator) -> Aim | Array:
        return random_inputs(model.task, rng)


class _Planned:
    """Plays at random only until there is a model to plan on."""

    def __init__(self, objective: Callable[[Model], Aim]) -> None:
        self._objective = objective

    def aim(self, model: Model, rng: np.random.Generator) -> Aim | Array:
        task = model.task
        broad = int(np.sum(task.feature_map.local_peaks == 0))
        if task.chosen_features is not None:  # their prior makes up for the data that they lack
            broad = min(broad, len(task.measured) + len(task.inputs) + 1)
        if model.dynamics.transitions < 2 * broad + 4:
            # Near a state limit only quick inputs can spend the budget.
            far = task.automatic or controller_design(task).general
            free = np.isinf(task.state_bounds).all()
            return (pink_multisine if far and free else random_inputs)(task, rng)
        return self._objective(model)


_OBJECTIVES: dict[str, Callable[[Model], Aim]] = {
    "task_driven": lambda model: Aim(objectives.WEIGHTED_A, objectives.task_driven_weight(model)),
    "d_optimal": lambda model: Aim(objectives.D_OPTIMAL),
    "uniform": lambda model: Aim(
        objectives.WEIGHTED_A, objectives.smallest_eigenvalue_weight(model)
    ),
    "greedy": lambda model: Aim(objectives.TASK_COST),
}
EXPLORERS = ("task_driven", "dynamic_oed", "d_optimal", "uniform", "random", "greedy")


def make_explorer(name: str) -> Explorer:
    """The explorer of that name."""
    if name not in EXPLORERS:
        raise UsageError(f"the explorer {not_one_of(name, EXPLORERS)}")
    if name == "dynamic_oed":
        return DynamicOedExplorer()
    return _Random() if name == "random" else _Planned(_OBJECTIVES[name])

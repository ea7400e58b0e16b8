"""The interface of a controller design: a model to a policy, and that policy's Hessian."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import numpy as np

from task_explore.control.policy import Policy
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task


class Foresight(NamedTuple):
    """What a policy that plans can tell exploration."""

    # From A, the state, the step and the last inputs sent: the inputs (steps, n_u) from now on.
    inputs: Callable[[Array, Array, int, Array], Array]
    region: Array  # (2, n_x): the lowest and the highest states of its usual plans


class ControllerDesign(ABC):
    """A class of policies. A design is the class `Design` in `designs/<task.design>.py`.

    `parameters` is the vector that a model stores, and that picks one policy given the dynamics.
    `effort` is 1 for a policy that will be served, and less for one that only steers exploration.
    """

    hessians_averaged = 1  # how many successive Hessians exploration plans on
    closed_form = False  # whether its cost on a linear model needs no rollouts
    general = False  # whether it can be designed on any equations, in place of the features
    remedy = ""  # for an unstable policy, beyond more data; it ends a sentence

    def __init__(self, task: Task) -> None:
        self.task = task

    def accepts(self, parameters: Array) -> bool:
        """Whether a stored vector can be this design's."""
        return len(parameters) == len(self.task.parameters)

    @abstractmethod
    def optimise(self, dynamics: Dynamics, rng: np.random.Generator, effort: float) -> Array:
        """The parameters with the least expected cost that keep inside the state limits."""

    @abstractmethod
    def policy(self, dynamics: Dynamics, parameters: Array) -> Policy:
        """The control law, with no safety filter."""

    def foresight(self, dynamics: Dynamics, parameters: Array) -> Foresight | None:
        """For a policy that plans, a way to ask for its plans. Exploration starts from them."""
        return None

    @abstractmethod
    def hessian_root(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator, effort: float
    ) -> Array:
        """(n_learned * n_phi, rank): the model-task Hessian is this times its transpose."""

    @abstractmethod
    def runaway_state(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator
    ) -> int | None:
        """The state that the policy fails to hold on the models that fit the data, if any."""


def controller_design(task: Task) -> ControllerDesign:
    """The design that the task's `policy` asks for."""
    return import_module(f"task_explore.control.designs.{task.design}").Design(task)

"""How good a learned model really is, judged in the simulated world that it was learned in."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from task_explore.analyst import assess
from task_explore.control.costs import affordable, expected_cost
from task_explore.control.design import controller_design
from task_explore.control.policy import Policy
from task_explore.errors import DataError
from task_explore.model import Model, design_value
from task_explore.models.dynamics import Dynamics
from task_explore.plants.make import make_plant
from task_explore.plants.world import World
from task_explore.records import Array, random_stream
from task_explore.task.ranges import typical_goals
from task_explore.task.task import Task
from task_explore.trials.run import Trial, episode_cost, serve

SEED = 2**31 + 1  # of the scoring noise, apart from the seeds that trials are given
REFERENCE_EPISODES = 100  # learned from, where no matrix A is the truth
_SLOW_EPISODES = 8  # the same, where each brings a search for features or for plans
_SEARCH_EFFORT = 2.5  # times that for a served policy
_SAMPLED_EPISODES, _PLANT_EPISODES, _VEHICLE_EPISODES = 4096, 512, 12


class Score(NamedTuple):
    """A model's marks."""

    excess: float  # its policy's true cost, less the reference's; inf if the policy diverges
    design_value: float  # 1/2 tr(M Gram^-1), with the true M and the model's Gram matrix


class Scorer:
    """Scores models of one task in one world, every policy on the same noise.

    The reference is computed on first use and is kept, also when the scorer is pickled.
    """

    def __init__(self, task: Task, world: World) -> None:
        self.task, self.world = task, world
        self.truth = true_dynamics(task, world)  # None if no matrix A is the truth
        self._clean = not (world.jitter or world.dropped or world.sensor_noise.any())
        self._delay = _whole_delay(world)
        # Whether the task leaves its policy free to use any dynamics.
        self._open = controller_design(task).general or (task.automatic and not task.parameters)

    @property
    def exact(self) -> bool:
        """Whether scores come from a closed form, and so cost nothing to keep up during a run."""
        task = self.task
        simple = self.quick and not self._delay and controller_design(task).closed_form
        return simple and not (task.rate_limits or np.isfinite(task.input_bounds).any())

    @property
    def quick(self) -> bool:
        """Whether the world is just a model of the task, with a perfect link and sensors."""
        return self.truth is not None and self._clean

    def score(self, model: Model) -> Score:
        """Both marks. A model in other features than the reference's is weighed by its own M."""
        weighing = self.reference if self.reference.feature_names == model.feature_names else model
        return Score(self.excess(model), design_value(weighing.task_weight, model.dynamics.gram))

    def excess(self, model: Model) -> float:
        """What an episode under the model's law costs above the reference's, unfiltered."""
        return self.cost(model.law()) - self.best_cost

    @cached_property
    def best_cost(self) -> float:
        """The true cost of the reference's policy, or of one for the world's own equations."""
        solvable = self._open and self._delay is not None and not self.task.uses_rates
        if solvable and self.truth is None:
            design, rng = controller_design(self._true_task), random_stream(SEED, "reference", 0)
            found = design.optimise(self._in_itself, rng, _SEARCH_EFFORT)
            cost = self.cost(design.policy(self._in_itself, found))
        else:
            cost = self.cost(self.reference.law())
        if not math.isfinite(cost):
            raise DataError(
                f"{self.world.origin}: even the best policy found diverges in this world, so "
                "there is no excess cost to measure: check the world, the features and `policy`"
            )
        return cost

    @cached_property
    def reference(self) -> Model:
        """The model of one who knows the world; failing a true A, that of a long run.

        Where the world's own equations can be searched, its parameters are the best for those.
        """
        model = self._long_run() if self.truth is None else assess(self.task, self.truth, SEED)
        if not (self.task.parameters and self._clean and self._delay == 0):
            return model
        rng = random_stream(SEED, "reference", 0)
        found = controller_design(self._true_task).optimise(self._in_itself, rng, _SEARCH_EFFORT)
        candidates = model, replace(model, parameters=found)
        return min(candidates, key=lambda candidate: self.cost(candidate.law()))

    def cost(self, policy: Policy) -> float:
        """The true expected cost of an episode under `policy`, as the task serves it."""
        if self._delay is None or self.world.dropped:
            cost = self._cost_on_plants(policy)
        elif self.truth is None:
            cost = expected_cost(self._true_task, self._in_itself, policy, SEED, _SAMPLED_EPISODES)
        else:
            cost = expected_cost(self.task, self.truth, policy, SEED, _SAMPLED_EPISODES)
        return cost if cost < 1e50 else math.inf

    @cached_property
    def _true_task(self) -> Task:
        task = self.task.with_dynamics(self.world.next_state)
        task.design = "mpc" if self._open else task.design
        return task

    @property
    def _in_itself(self) -> Dynamics:
        """The world as a model of `_true_task`."""
        return _certain(np.eye(len(self.task.states)), self.world, self._delay or 0)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_true_task"}

    def _cost_on_plants(self, policy: Policy) -> float:
        task, world = self.task, self.world
        goals = typical_goals(task)
        count = _VEHICLE_EPISODES if world.vehicle else affordable(policy, _PLANT_EPISODES)
        count = math.ceil(count / len(goals))
        abreast, rounds = (1, count) if world.vehicle else (count, 1)
        with ExitStack() as stack:
            plants = [
                stack.enter_context(make_plant(task, world, SEED + i)) for i in range(abreast)
            ]
            try:
                return fmean(
                    episode_cost(task, episode, goal)
                    for goal in np.repeat(goals, rounds, axis=0)
                    for episode in serve(task, plants, policy, goal=goal)
                )
            except DataError:  # the state overflowed
                return math.inf

    def _long_run(self) -> Model:
        with Trial(self.task, self.world, "task_driven", "least_squares", SEED) as trial:
            for _ in range(_SLOW_EPISODES if self._open else REFERENCE_EPISODES):
                trial.episode()
            return trial.learner.model()


def true_dynamics(task: Task, world: World) -> Dynamics | None:
    """The world as a model with no uncertainty, if the task's features can express it."""
    delay = _whole_delay(world)
    if delay is None or (matrix := task.matrix_of(world.next_state)) is None:
        return None
    return _certain(matrix, world, delay)


def _certain(matrix: Array, world: World, delay: int = 0) -> Dynamics:
    n_learned, n_phi = matrix.shape
    return Dynamics(
        matrix=matrix,
        covariance=np.zeros((n_learned, n_phi, n_phi)),
        noise=world.noise,
        gram=np.zeros((n_phi, n_phi)),
        delay=delay,
        transitions=0,
        sensor_noise=world.sensor_noise,
        excited=np.ones(n_phi, dtype=bool),
    )


def _whole_delay(world: World) -> int | None:
    """The delay in steps, for a world of equations in which it is a whole, fixed number."""
    steps = world.delay / world.task.dt
    fixed = world.backend == "analytic" and not (world.lifted or world.jitter)
    return round(steps) if fixed and abs(steps - round(steps)) <= 1e-6 else None

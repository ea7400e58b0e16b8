"""The episode loop: a learner against a plant. Runs, comparisons and benchmarks all use it."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from task_explore.acceptance import Flight
from task_explore.control.policy import Policy
from task_explore.errors import TaskError
from task_explore.exploration.explorers import Explorer
from task_explore.learner import Learner
from task_explore.model import Model
from task_explore.plants.homing import Homing, reset_mode
from task_explore.plants.make import make_plant
from task_explore.plants.plant import Plant
from task_explore.plants.world import World
from task_explore.records import Array, Episode
from task_explore.runtime.effort import EffortMeter, LastState, input_without_state
from task_explore.runtime.history import Effort, flight_number
from task_explore.task.task import Goal, Task


class Trial:
    """Call `episode` as often as wanted, then `learner.model()`. Use it in a `with` block.

    A lost state is bridged, and the effort counted, by the code that the supervisor uses.
    """

    def __init__(
        self,
        task: Task,
        world: World,
        explorer: str | Explorer = "task_driven",
        estimator: str | None = None,
        seed: int = 0,
        prior: Model | None = None,
        window: bool = False,
    ) -> None:
        self.task = task
        self.learner = Learner(task, explorer, estimator, seed, prior)
        self.plant = make_plant(task, world, seed, window)
        self._mode = reset_mode(task, simulated=True)
        self._x: Array | None = None  # None until the robot is put at the start
        self._sent: deque[Array] = deque(maxlen=max(task.max_delay_steps, 1))
        self._effort, self._lost_in_a_row, self._stranded = EffortMeter(task), 0, ""

    def episode(self) -> tuple[Episode, Effort]:
        """Explore for one episode, get ready for the next, and learn."""
        return self._fly(self.learner.episodes, exploring=True)

    def flight(self) -> tuple[Flight, Effort] | None:
        """The next episode of the policy's trial, if one is due."""
        learner, flights = self.learner, self.learner.acceptance.flights
        if not learner.begin_trial():
            return None
        flown = sum(flight.after == learner.episodes for flight in flights)
        _, effort = self._fly(flight_number(learner.episodes, flown), exploring=False)
        return flights[-1], effort

    def _fly(self, number: int, exploring: bool) -> tuple[Episode, Effort]:
        task, learner = self.task, self.learner
        if self._stranded:
            raise TaskError(f"{task.origin}: {self._stranded}")
        if self._x is None:
            self._past = LastState()
        x = self._see(self.plant.reset(number)) if self._x is None else self._x
        for _ in range(task.horizon):
            if _lost(x):
                u, recovering = self._effort.bridge(self._sent[-1], self._lost_in_a_row, exploring)
            else:
                u, recovering = learner.act(x), not exploring or learner.pilot.recovering
            self._effort.explore(u, recovering)
            following = self._send(u)
            if _lost(x) or _lost(following):
                learner.miss(u)
            else:
                learner.observe(x, u, following)
            x = following
        effort = self._effort.take()
        if self._mode == "manual":
            self._sent.clear()
        else:
            self._x = self._drive_home(x)
            # Counted with this episode, since a run's last reset has no next one.
            outside, self._effort.outside = self._effort.outside, 0
            effort = effort._replace(steps_outside=effort.steps_outside + outside)
        return learner.end_episode(list(self._sent)), effort

    def close(self) -> None:
        """Free the simulator."""
        self.plant.close()

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, u: Array) -> Array:
        self._sent.append(u)
        return self._see(self.plant.step(u))

    def _see(self, x: Array) -> Array:
        self._lost_in_a_row = (self._lost_in_a_row + 1) * _lost(x)
        self._effort.see(x)
        self._before = self._past.before(None if _lost(x) else x)
        return x

    def _drive_home(self, x: Array) -> Array:
        """A failure waits for the next episode, so that the one just ended is kept."""
        task = self.task
        homing = Homing(task) if self._mode == "fallback" else None
        while not homing.arrived(x) if homing else _lost(x):
            if _lost(x):
                u = input_without_state(task, self._sent[-1], self._lost_in_a_row)
            else:
                u = task.limit_input(task.fallback_input(x, before=self._before), self._sent[-1])
            if homing and (homing.timed_out or not np.isfinite(u).all()):
                self._stranded = homing.failure()
                break
            self._effort.reset(u)
            x = self._send(u)
        return x


def serve(
    task: Task, plants: Sequence[Plant], policy: Policy, steps: int | None = None, goal: Goal = None
) -> list[Episode]:
    """An episode of `policy` on each plant, as the task serves it. The states are true ones.

    The plants run abreast, to share the policy's calls.
    """
    seen = np.array([plant.reset() for plant in plants])
    states = [[plant.true_state for plant in plants]]
    sent = [np.tile(task.trim_input, (len(plants), 1))]
    held = np.tile(task.start_state, (len(plants), 1))
    in_a_row = np.zeros((len(plants), 1))
    for step in range(steps or task.horizon):
        lost = np.isnan(seen[:, :1])
        in_a_row = (in_a_row + 1) * lost
        held = np.where(lost, held, seen)  # a policy with memory takes in every step
        u = policy(
            held,
            None if task.serve == "stationary" else step,
            goal,
            time=step * task.dt,
            history=sent[-1 - policy.dynamics.delay :],
        )
        bridging = input_without_state(task, sent[-1], in_a_row)
        sent.append(np.where(lost, bridging, task.limit_input(u, sent[-1])))
        seen = np.array([plant.step(u) for plant, u in zip(plants, sent[-1], strict=True)])
        states.append([plant.true_state for plant in plants])
    paths, inputs = np.swapaxes(states, 0, 1), np.swapaxes(sent[1:], 0, 1)
    return [Episode(x[:-1], u, x[1:]) for x, u in zip(paths, inputs, strict=True)]


def episode_cost(task: Task, episode: Episode, goal: Goal = None) -> float:
    """The sum of the step costs of a served episode."""
    times = task.dt * np.arange(len(episode.inputs))
    before = np.vstack([episode.states[:1], episode.states[:-1]])
    return float(task.step_cost(episode.states, episode.inputs, times, goal, before).sum())


def _lost(x: Array) -> bool:
    return math.isnan(x[0])

"""The model-free learner as a node, in the place of both the explorer and the estimator."""

import signal
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from task_explore.bindings.transitions import EpisodeCollector
from task_explore.errors import UsageError
from task_explore.files import POLICY
from task_explore.nodes.base import ERROR, GraphNode, run, status_values
from task_explore.nodes.null_space_setup import choices_in
from task_explore.null_space.diagnosis import AssumptionWarning
from task_explore.null_space.tasks import step_reward
from task_explore.null_space.training import Outcome, Played
from task_explore.records import Array
from task_explore.reports.null_space import progress, write_results
from task_explore.reports.terminal import Display
from task_explore.runtime import topics
from task_explore.runtime.node_monitor import checksum
from task_explore.runtime.results import read_settings
from task_explore.runtime.supervision import EXPLORE
from task_explore.runtime.vectors import RequestCodec, get_stamp, write_named
from task_explore.task.task import parse_task
from task_explore.trials.model_free import NO_ROBOT, task_setup
from task_explore.trials.run import episode_cost


class NullSpace(GraphNode):
    """Answers each state in lock-step, and at the end hands its policy to the controller."""

    parameters = ("out", "episodes", "seed", "pooled", "robot", "real_time", "keep_serving")

    def __init__(self) -> None:
        super().__init__("null_space")
        if not self.options.lockstep:
            raise UsageError(NO_ROBOT)
        self.robot_topic("")  # refuses a namespace that is not a simulation's
        if not self.options.out:
            raise UsageError("this node needs `out`: start it with null_space.launch.py")
        self._folder = Path(self.options.out)
        settings = read_settings(self._folder)
        self._task = task = parse_task(settings.task, self.options.out)
        self._setup = task_setup(task, settings, choices_in(self.options))
        self._training = self._setup.training
        self._codec, self._answer = RequestCodec(task.states, task.inputs), JointState()
        self._collector, self._served = EpisodeCollector(), EpisodeCollector()
        self._states: list[Array] = []
        self._inputs: list[Array] = []
        self._reward, self._written = 0.0, False
        self._outcome: Outcome | None = None
        self._display = Display(task.name, settings.episodes)

        self._input, self._model = self.publisher(topics.INPUT), self.publisher(topics.MODEL)
        self.subscribe(topics.STATE, self._on_state)
        self.subscribe(topics.TRANSITION, self._on_transition)
        self.subscribe(topics.SERVED, self._on_served)
        self.subscribe(topics.STATUS, self._on_status)
        self._announce()

    def _on_state(self, message: Any) -> None:
        request = self._codec.read(message)
        if request.phase != EXPLORE or request.step is None or request.history is None:
            return
        if request.step != len(self._states) or self._outcome:
            return
        if request.step:
            self._observe(request.history[-1], request.state)
        self._states.append(request.state)
        u = self._training.player.act(request.state, request.step)
        values = dict(zip(self._task.inputs, u, strict=True))
        self._input.publish(write_named(self._answer, values, get_stamp(message)))

    def _observe(self, applied: Array, next_state: Array) -> None:
        reward = step_reward(self._task, self._states[-1], applied, len(self._inputs))
        self._training.player.observe(self._states[-1], applied, reward, next_state)
        self._inputs.append(applied)
        self._reward += reward

    def _on_transition(self, message: Any) -> None:
        """No input is asked for in an episode's last state, which only its last row tells."""
        finished = self._collector.add(message)
        if not finished or self._outcome:
            return
        if len(self._states) < self._task.horizon or np.isnan(finished[1].next_states[-1]).any():
            self._conclude()  # A service call has cut the episode short.
            return
        self._observe(finished[1].inputs[-1], finished[1].next_states[-1])
        self._training.player.end_episode()
        self._training.record(Played(self._states, self._inputs, self._reward))
        self._states, self._inputs, self._reward = [], [], 0.0
        self._display.show(*progress(self._training))
        if self._training.finished:
            self._conclude()
        else:
            self._announce()

    def _on_status(self, message: Any) -> None:
        if status_values(message.status[0]).get("exploring") == "False":
            self._conclude()

    def _announce(self, final: str = "") -> None:
        done = len(self._training.rewards)
        self.report(f"has played {done} episodes", episodes=done, planned=done, final=final)

    def _on_served(self, message: Any) -> None:
        if finished := self._served.add(message):
            self._write(episode_cost(self._task, finished[1]))

    def _conclude(self) -> None:
        if self._outcome:
            return
        self._outcome = policy, notes = self._training.conclude()
        self._display.close()
        if policy is None:
            self.report(notes[0], ERROR)
            self.exit_status = 1
            return
        policy.save(self._folder / POLICY)
        self._model.publish(String(data=policy.to_json()))
        self._announce(checksum(policy.to_json()))
        if self.options.keep_serving:
            self._write()

    def _write(self, served_cost: float | None = None) -> None:
        if self._outcome and not self._written:
            self._written = True
            write_results(self._folder, self._setup, self._outcome, served_cost)

    def close(self) -> None:
        self.drain()
        if self._training.rewards:
            self._outcome = self._outcome or self._training.conclude()
        self._display.close()
        self._write()


def main() -> None:
    warnings.simplefilter("ignore", AssumptionWarning)  # The closing lines say it.
    # With no launcher the folder is unlocked, and another run may be about to write to it.
    run(NullSpace, on_orphaned=signal.SIGKILL)


if __name__ == "__main__":
    main()

"""The controller node: checks each model's policy, and answers states with its inputs."""

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.qos import QoSProfile
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from task_explore.bindings.hardware import check_hardware
from task_explore.controller import Controller, Event
from task_explore.errors import TaskExploreError, UsageError
from task_explore.nodes.base import LISTEN, LONGEST_WAIT, OK, WARN, GraphNode, run, status_values
from task_explore.nodes.markers import Scene
from task_explore.runtime import topics
from task_explore.runtime.adapted import AdaptedFiles
from task_explore.runtime.node_monitor import checksum
from task_explore.runtime.processes import ANSWER_PRIORITY
from task_explore.runtime.saved import (
    checked_candidate,
    is_model_free,
    read_saved,
    saved_task,
    servable_model,
)
from task_explore.runtime.serving import Candidate, Situation, is_endless
from task_explore.runtime.supervision import (
    BASELINE,
    EXPLORE,
    IDLE,
    PAUSED,
    RELEASED,
    RESET,
    STOPPED,
)
from task_explore.runtime.vectors import RequestCodec, get_stamp, read_named, write_named
from task_explore.task.task import load_task

Outcome = Callable[[], None]
_NOT_ASKED = (IDLE, RESET, EXPLORE, BASELINE, PAUSED, STOPPED, RELEASED)


class ControllerNode(GraphNode):
    """A shell round `Controller`. Checks and files take a thread, so that commands keep flowing."""

    parameters = ("task", "model", "out", "robot", "real_time", "keep_serving", "nodes", "priority")
    changeable = ("model",)

    def __init__(self) -> None:
        super().__init__("controller")
        options = self.options
        if not options.task and not options.model:
            raise UsageError("the controller needs the parameter `model`, a saved model.json")
        saved = read_saved(options.model) if options.model else ""
        self._task = task = (
            load_task(options.task) if options.task else saved_task(saved, options.model)
        )
        self._alone = bool(saved) and "estimator" in options.nodes  # no launcher has set `nodes`
        if self._alone:
            check_hardware(task, supervised=False)
            if not is_model_free(saved):
                saved = servable_model(saved, options.model, task, redesign=True).to_json()
        self._endless = self._alone or is_endless(task, options)
        self._controller: Controller | None = None
        self._files: AdaptedFiles | None = None
        self._codec, self._answer = RequestCodec(task.states, task.inputs), JointState()
        self._worker = ThreadPoolExecutor(1)
        self._checks: list[Future[Outcome]] = []
        self._considered: list[str] = []
        self._refusal = self._waiting_model = self._waiting_sum = self._final = ""
        self._alarm: str | None = None
        self._goal, self._goal_changes = dict(task.goal), dict[str, float]()
        self._learning = not saved
        self._scene = Scene(self, task) if saved else None
        sys.setswitchinterval(2e-4)

        self._input, self._adapted = map(self.publisher, (topics.INPUT, topics.ADAPTED))
        self.subscribe(topics.STATE, self._on_state, LISTEN if self._alone else None)
        self.subscribe(topics.GOAL, self._on_goal, QoSProfile(depth=10))
        self.subscribe(topics.MODEL, self._on_model)
        self.subscribe(topics.STATUS, self._on_status)
        self.add_on_set_parameters_callback(self._on_parameters)
        if saved:
            self._check_model(saved, options.model, options.model, self._situation)()
            if self._refusal:
                raise UsageError(self._refusal)
        self.prioritise(ANSWER_PRIORITY)
        self._report()

    @property
    def _current(self) -> Candidate | None:
        return self._controller.succession.current if self._controller else None

    @property
    def _situation(self) -> Situation:
        if self._controller:
            return self._controller.situation
        return Situation(self._task, self._endless, None, self._goal)

    def _on_state(self, message: Any) -> None:
        serve = message.header.frame_id not in _NOT_ASKED
        if not serve and self._scene is None:
            return
        try:
            request = self._codec.read(message)
        except TaskExploreError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=5.0)
            return
        if serve:
            u = self._controller.answer(request) if self._controller else None
            values = (
                {"#refused": 1.0} if u is None else dict(zip(self._task.inputs, u, strict=True))
            )
            if u is not None or not self._alone:
                self._input.publish(write_named(self._answer, values, get_stamp(message)))
        if self._scene:
            self._scene.visit(request.state)

    def _on_model(self, message: Any) -> None:
        self._waiting_model, self._waiting_sum = message.data, checksum(message.data)

    def _on_status(self, message: Any) -> None:
        self._final = status_values(message.status[0]).get("final") or self._final

    def _on_parameters(self, changes: list[Any]) -> Any:
        try:
            for path in (change.value for change in changes if change.name == "model"):
                self._submit(self._check_model, read_saved(path), path, path, self._situation)
        except (TaskExploreError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _on_goal(self, message: Any) -> None:
        try:
            changes = read_named(message)
            self._task.context(0.0, changes)
        except TaskExploreError as error:
            self.get_logger().warning(f"goal refused: {error}", throttle_duration_sec=1.0)
        else:
            self._goal_changes |= changes

    def _on_event(self, event: Event) -> None:
        if self._current:
            self.get_logger().warning(event.text)
        else:
            self.get_logger().error(event.text)
            self._refusal = event.text
        self._report(event=event.text)  # the bag has every status
        self._submit(self._keep, event, self._files)

    def _submit(self, job: Callable[..., Outcome], *arguments: object) -> None:
        """`job` runs on the worker. What it returns applies the result, on the node's thread."""
        self._checks.append(self._worker.submit(job, *arguments))

    def poll(self) -> float:
        while self._checks and self._checks[0].done():
            self._checks.pop(0).result()()
            self._report()
        if self._controller and self._controller.alarm != self._alarm:
            self._report()
        if self._checks:
            return 0.005
        # The model itself may come after word of it.
        if self._waiting_model and (not self._learning or self._waiting_sum == self._final):
            text, self._waiting_model = self._waiting_model, ""
            if self._learning:  # the one before has failed its trial
                self._controller = None
            name, folder = "the learned model", self.options.out * self._learning
            self._submit(self._check_model, text, name, folder, self._situation)
        elif self._goal_changes and (current := self._current):
            goal, self._goal_changes = self._goal | self._goal_changes, {}
            if goal != self._goal:
                self._submit(self._check_goal, current, goal, self._situation)
        return 0.005 if self._checks else LONGEST_WAIT

    def _check_model(self, text: str, name: str, path: str, situation: Situation) -> Outcome:
        """What was adapted from this model when it was last served takes its place, if it can."""
        files, robot = None, self.options.robot
        if path and self._endless and not self._alone:
            files = AdaptedFiles(Path(path), text, self.get_namespace())
        try:
            candidate = checked_candidate(text, name, situation, robot)
        except TaskExploreError as error:
            return partial(self._consider, text, None, None, str(error))
        if files and self._task.adapt and (adapted := files.read()):
            try:
                candidate = checked_candidate(adapted, str(files.model), situation, robot)
                self._adapted.publish(String(data=adapted))
                self.get_logger().warning(f"serving {files.model}: delete it to start afresh")
            except TaskExploreError as error:
                self.get_logger().warning(f"{error}: serving {name}")
        return partial(self._consider, text, candidate, files, "")

    def _consider(
        self, text: str, candidate: Candidate | None, files: AdaptedFiles | None, objection: str
    ) -> None:
        self._considered = [*self._considered[-7:], checksum(text)]
        if candidate and self._controller:
            self._controller.offer(candidate)
        elif candidate:
            self._controller = Controller(candidate, endless=self._endless, on_event=self._on_event)
            self._controller.aim(self._goal, candidate.alarm)
        elif self._current:
            self.get_logger().warning(objection)
        self._files = files if candidate else self._files
        self._refusal = "" if self._current else objection

    def _check_goal(self, current: Candidate, goal: dict[str, float], now: Situation) -> Outcome:
        objection = "a model-free policy knows only the goal that it was learned for"
        if current.compensated:
            objection, alarm = current.compensated.validate(now.state, goal, now.endless)
        if objection:
            return lambda: self.get_logger().warning(f"goal refused: {objection}")

        def apply() -> None:
            self._goal = goal
            if self._controller:
                self._controller.aim(goal, alarm)

        return apply

    def _keep(self, event: Event, files: AdaptedFiles | None) -> Outcome:
        text = event.model.to_json() if event.model else None
        try:
            if files:
                files.add(event.time, event.text, text)
        except OSError as error:
            self.get_logger().warning(f"a restart will not know of this change: {error}")
        return lambda: self._adapted.publish(String(data=text)) if text else None

    def _report(self, **more: str) -> None:
        current, self._alarm = self._current, self._controller.alarm if self._controller else None
        policy = current and current.compensated
        holding = f"holds the policy of {current.name}" if current else "has no model"
        self.report(
            self._refusal or self._alarm or holding,
            WARN if self._refusal or self._alarm else OK,
            considered=" ".join(self._considered),
            refusal=self._refusal,
            alarm=self._alarm or "",
            policy=current.name if current else "",
            verdict=policy.model.verdict if policy else "",
            goal=self._goal,
            **more,
        )

    def close(self) -> None:
        self._worker.shutdown()  # the last change is still to be stored


def main() -> None:
    run(ControllerNode)


if __name__ == "__main__":
    main()

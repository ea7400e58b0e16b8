"""The controller node: checks each model's policy, and answers states with its inputs."""

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.qos import QoSProfile
from sensor_msgs.msg import JointState

from task_explore.bindings.hardware import check_hardware
from task_explore.errors import TaskExploreError, UsageError
from task_explore.nodes.base import LISTEN, LONGEST_WAIT, OK, WARN, GraphNode, run, status_values
from task_explore.nodes.markers import Scene
from task_explore.runtime import topics
from task_explore.runtime.node_monitor import checksum
from task_explore.runtime.processes import ANSWER_PRIORITY
from task_explore.runtime.saved import (
    checked_candidate,
    is_model_free,
    read_saved,
    saved_task,
    servable_model,
)
from task_explore.runtime.serving import Candidate, Serving, is_endless
from task_explore.runtime.supervision import EXPLORE, IDLE, PAUSED, RELEASED, RESET, STOPPED
from task_explore.runtime.vectors import RequestCodec, get_stamp, read_named, write_named
from task_explore.task.task import load_task

Outcome = Callable[[], None]


class Controller(GraphNode):
    """Checks run on a second thread, so that commands keep flowing through them."""

    parameters = ("task", "model", "robot", "real_time", "keep_serving", "nodes", "priority")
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
        self._serving = Serving(task, self._alone or is_endless(task, options), self._dropped)
        self._codec, self._answer = RequestCodec(task.states, task.inputs), JointState()
        self._worker = ThreadPoolExecutor(1)
        self._checks: list[Future[Outcome]] = []
        self._considered: list[str] = []
        self._refusal = self._waiting_model = self._final = ""
        self._goal_changes: dict[str, float] = {}
        self._exploring = not saved
        self._scene = Scene(self, task) if saved else None
        sys.setswitchinterval(2e-4)

        self._input = self.publisher(topics.INPUT)
        self.subscribe(topics.STATE, self._on_state, LISTEN if self._alone else None)
        self.subscribe(topics.GOAL, self._on_goal, QoSProfile(depth=10))
        self.subscribe(topics.MODEL, self._on_model)
        self.subscribe(topics.STATUS, self._on_status)
        self.add_on_set_parameters_callback(self._on_parameters)
        if saved:
            self._check_model(saved, options.model)()
            if self._refusal:
                raise UsageError(self._refusal)
        self.prioritise(ANSWER_PRIORITY)
        self._report()

    def _on_state(self, message: Any) -> None:
        serve = message.header.frame_id not in (IDLE, RESET, EXPLORE, PAUSED, STOPPED, RELEASED)
        if not serve and self._scene is None:
            return
        try:
            request = self._codec.read(message)
        except TaskExploreError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=5.0)
            return
        if serve:
            u = self._serving.act(request)
            values = (
                {"#refused": 1.0} if u is None else dict(zip(self._task.inputs, u, strict=True))
            )
            if u is not None or not self._alone:
                self._input.publish(write_named(self._answer, values, get_stamp(message)))
        if self._scene:
            self._scene.visit(request.state)

    def _on_model(self, message: Any) -> None:
        self._waiting_model = message.data

    def _on_status(self, message: Any) -> None:
        self._final = status_values(message.status[0]).get("final") or self._final

    def _on_parameters(self, changes: list[Any]) -> Any:
        try:
            for path in (change.value for change in changes if change.name == "model"):
                text = read_saved(path)
                self._checks.append(self._worker.submit(self._check_model, text, path))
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

    def poll(self) -> float:
        while self._checks and self._checks[0].done():
            self._checks.pop(0).result()()
            self._report()
        if self._checks:
            return 0.005
        if self._exploring and self._final:  # the model itself may come after word of it
            self._exploring = checksum(self._waiting_model) != self._final
        if self._waiting_model and not self._exploring:
            text, self._waiting_model = self._waiting_model, ""
            self._checks.append(self._worker.submit(self._check_model, text, "the learned model"))
        elif self._goal_changes and (current := self._serving.current):
            present = self._serving.goal or self._task.goal
            goal, self._goal_changes = present | self._goal_changes, {}
            if goal != present:
                self._checks.append(self._worker.submit(self._check_goal, current, goal))
        return 0.005 if self._checks else LONGEST_WAIT

    def _check_model(self, text: str, name: str) -> Outcome:
        """Runs on the worker. What it returns applies the result, on the node's own thread."""
        try:
            candidate = checked_candidate(text, name, self._serving, self.options.robot)
            objection = ""
        except TaskExploreError as error:
            candidate, objection = None, str(error)

        def apply() -> None:
            self._considered = [*self._considered[-7:], checksum(text)]
            if candidate:
                self._serving.offer(candidate)
            elif self._serving.current:
                self.get_logger().warning(objection)
            self._refusal = "" if self._serving.current else objection

        return apply

    def _check_goal(self, current: Candidate, goal: dict[str, float]) -> Outcome:
        objection = "a model-free policy knows only the goal that it was learned for"
        if current.model:
            serving = self._serving
            objection, alarm = current.model.validate(serving.state, goal, serving.endless)
        if objection:
            return lambda: self.get_logger().warning(f"goal refused: {objection}")
        return lambda: self._serving.aim(goal, alarm)

    def _dropped(self, reason: str) -> None:
        self.get_logger().error(reason)
        self._refusal = "" if self._serving.current else reason
        self._report()

    def _report(self) -> None:
        current = self._serving.current
        self.report(
            f"holds the policy of {current.name}" if current else self._refusal or "has no model",
            WARN if self._refusal else OK,
            considered=" ".join(self._considered),
            refusal=self._refusal,
            goal=self._serving.goal or self._task.goal,
        )


def main() -> None:
    run(Controller)


if __name__ == "__main__":
    main()

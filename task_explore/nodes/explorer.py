"""The explorer node: a `Pilot` that answers each state of an exploration episode."""

from pathlib import Path
from typing import Any

from sensor_msgs.msg import JointState

from task_explore.exploration.pilot import Pilot
from task_explore.model import Model
from task_explore.nodes.base import GraphNode, run
from task_explore.nodes.markers import Scene
from task_explore.records import Array
from task_explore.runtime import topics
from task_explore.runtime.node_monitor import checksum
from task_explore.runtime.processes import ANSWER_PRIORITY
from task_explore.runtime.supervision import EXPLORE
from task_explore.runtime.vectors import Request, RequestCodec, get_stamp, write_named
from task_explore.task.task import load_task


class Explorer(GraphNode):
    """On a running clock it plans as each model comes; in lock-step, when the episode starts."""

    parameters = ("task", "out", "explorer", "seed", "robot", "real_time", "dry_run", "priority")

    def __init__(self) -> None:
        super().__init__("explorer")
        self._task = task = load_task(self.options.task)
        self._pilot = Pilot(task, self.options.explorer or "task_driven", max(self.options.seed, 0))
        self._codec, self._answer = RequestCodec(task.states, task.inputs), JointState()
        self._model: Model | None = None
        self._planned: int | None = None
        self._proposed: Array | None = None
        self._scene = Scene(self, task)
        self._input = self.publisher(topics.INPUT)
        self.subscribe(topics.STATE, self._on_state)
        self.subscribe(topics.MODEL, self._on_model)

    def _on_model(self, message: Any) -> None:
        self.prioritise(0)  # planning takes long, and nothing waits on it from step to step
        first, self._model = self._model is None, Model.from_json(message.data, self._task)
        if first and self._model.episodes and self._pilot.remembers:
            self._recall()
        self._planned = None
        if not self.options.lockstep:
            if first:
                self._rehearse(self._model)
            self._begin(self._model, None)
        self.prioritise(ANSWER_PRIORITY)
        self.report(
            f"ready for episode {self._model.episodes + 1}",
            planned=self._model.episodes,
            planned_on=checksum(message.data),
        )

    def _recall(self) -> None:
        """Show the pilot the models of the run that is resumed."""
        from task_explore.learner import Learner
        from task_explore.runtime.run_folder import RunFolder

        run = RunFolder(Path(self.options.out), self._task)
        settings, explorer = run.settings, self.options.explorer
        learner = Learner(self._task, explorer, settings.estimator, settings.seed, run.prior)
        run.replay(learner)
        self._pilot = learner.pilot

    def _rehearse(self, model: Model) -> None:
        """Load and compile now what the steps will call, and not while the robot waits."""
        pilot = Pilot(self._task, self.options.explorer or "task_driven")
        pilot.begin(model)
        for _ in range(min(self._task.horizon, 2)):
            pilot.act(self._task.start_state)

    def _begin(self, model: Model, history: Array | None) -> None:
        self._pilot.begin(model, history)
        self._planned, self._proposed = model.episodes, None

    def _on_state(self, message: Any) -> None:
        request, model = self._codec.read(message), self._model
        if request.phase != EXPLORE or model is None or request.episode != model.episodes:
            self._scene.visit(request.state)
            if self.options.dry_run and self._pilot.step and model:
                self._begin(model, None)
            return
        if not self._catch_up(model, request):
            return
        self._proposed = u = self._pilot.act(request.state)
        values = dict(zip(self._task.inputs, u, strict=True))
        values["#recovering"] = self._pilot.recovering
        self._input.publish(write_named(self._answer, values, get_stamp(message)))
        self._scene.visit(request.state, lambda: self._plan(model, request))

    def _catch_up(self, model: Model, request: Request) -> bool:
        """Tell the pilot what was really applied since it last acted. False if that is unknown."""
        assert request.step is not None
        assert request.history is not None
        pilot, history = self._pilot, request.history
        before = history[: max(len(history) - request.step, 0)]
        if self._planned != request.episode:
            self._begin(model, before)
        elif not pilot.step:
            pilot.follow(before)
        missed = request.step - pilot.step
        if not 0 <= missed <= len(history) - bool(pilot.step):
            return False
        if self._proposed is not None and (history[-missed - 1] != self._proposed).any():
            pilot.amend(history[-missed - 1])
        for u in history[len(history) - missed :]:
            pilot.coast(u)
        return True

    def _plan(self, model: Model, request: Request) -> Array | None:
        inputs = self._pilot.planned_inputs()
        return model.simulate(request.state, inputs, request.history) if len(inputs) else None


def main() -> None:
    run(Explorer)


if __name__ == "__main__":
    main()

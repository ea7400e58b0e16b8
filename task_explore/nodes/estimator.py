"""The estimator node: an `Analyst` that turns recorded episodes into models and results."""

import os
import signal
from array import array
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from std_msgs.msg import Float64, Float64MultiArray, MultiArrayDimension, String

from task_explore.acceptance import Acceptance, Ending
from task_explore.analyst import Analyst
from task_explore.bindings.transitions import EpisodeCollector
from task_explore.errors import DataError, UsageError
from task_explore.model import Model
from task_explore.nodes.base import ERROR, LONGEST_WAIT, OK, WARN, GraphNode, run, status_values
from task_explore.records import Array, Episode
from task_explore.reports.run import print_summary, progress, write_results
from task_explore.reports.terminal import STARTING, Display
from task_explore.runtime import topics
from task_explore.runtime.adapted import read_changes
from task_explore.runtime.history import Effort, Status
from task_explore.runtime.node_monitor import checksum
from task_explore.runtime.serving import is_endless
from task_explore.runtime.vectors import read_named
from task_explore.task.task import load_task
from task_explore.trials.run import episode_cost
from task_explore.trials.session import ScoredRun

LARGEST_HESSIAN = 500  # rows, so 2 MB; the model holds a larger one by its square root


def matrix_message(matrix: Array, rows: str, columns: str) -> Any:
    """Row by row, with labels for the two dimensions."""
    message = Float64MultiArray(data=array("d", matrix.tobytes()))
    message.layout.dim = [
        MultiArrayDimension(label=rows, size=len(matrix), stride=matrix.size),
        MultiArrayDimension(label=columns, size=matrix.shape[1], stride=matrix.shape[1]),
    ]
    return message


class Estimator(GraphNode):
    """An episode counts only once the recorder has it on disk, so no model is ahead of the bag."""

    parameters = ("task", "out", "robot", "real_time", "keep_serving", "dry_run")

    def __init__(self) -> None:
        super().__init__("estimator")
        if not self.options.out:
            raise UsageError("the estimator needs `out`, a folder that a launcher has prepared")
        self._task = task = load_task(self.options.task)
        self._run = ScoredRun(Path(self.options.out), task)
        settings = self._run.settings
        self._analyst = Analyst(task, settings.estimator, settings.seed, self._run.prior)
        self._acceptance = Acceptance(self._analyst, is_endless(task, self.options))
        self._wanted = settings.episodes or 0
        self._episodes: dict[int, Episode] = {}
        self._efforts: dict[int, Effort] = {}
        self._flights: dict[int, Episode] = {}
        self._endings: dict[int, tuple[Effort, int, Ending]] = {}
        self._collector, self._served, self._trial = (EpisodeCollector() for _ in range(3))
        self._recorded, self._published = 0, ""
        self._status: Status | None = None  # set when exploration is over
        self._begun = self._failed = False
        self._written: object = None  # what has happened in service, as the results have it
        self._display = Display(task.name, settings.episodes)
        # On a robot, a moving bar would hide the supervisor's lines.
        self._show = self._log_progress if self.options.robot else self._display.show
        self._show(0, STARTING)

        self._model, self._matrix, self._hessian, self._excess = map(
            self.publisher, (topics.MODEL, topics.MATRIX, topics.HESSIAN, topics.PREDICTED_EXCESS)
        )
        self._verdict = self.publisher(topics.VERDICT)
        self.subscribe(topics.TRANSITION, self._on_transition)
        self.subscribe(topics.TRIAL, self._on_trial)
        self.subscribe(topics.EFFORT, self._on_effort)
        self.subscribe(topics.RECORDED, self._on_recorded)
        self.subscribe(topics.SERVED, self._on_served)
        self.subscribe(topics.STATUS, self._on_status)
        if not self.options.lockstep:
            os.nice(10)  # this thread only: the control loop comes first
            import_module("torch")  # now, and not while the robot waits for its first model
        self._run.replay(self._acceptance)
        if self.options.dry_run:
            self._publish()

    def _log_progress(self, done: int, text: str = "") -> None:
        self.get_logger().info(f"{done} of {self._wanted} episodes: {text}")

    def _on_transition(self, message: Any) -> None:
        if finished := self._collector.add(message):
            self._episodes[finished[0]] = finished[1]

    def _on_trial(self, message: Any) -> None:
        if finished := self._trial.add(message):
            self._flights[finished[0]] = finished[1]

    def _on_effort(self, message: Any) -> None:
        values = read_named(message)
        effort = Effort(*(values[key] for key in Effort._fields))
        if "#flight" in values:
            ending = get_args(Ending)[int(values["#ending"])]
            self._endings[int(values["#flight"])] = effort, int(values["#steps"]), ending
        else:
            self._efforts[int(values["#episode"])] = effort

    def _on_recorded(self, count: Any) -> None:
        self._recorded = count.data
        if not self._begun:
            if self._recorded != self._analyst.episodes:
                raise DataError(f"{self._run.folder} changed while it was opened: resume again")
            self._publish()

    def _on_served(self, message: Any) -> None:
        if finished := self._served.add(message):
            self._run.served = finished[1]
            self._run.served_cost = episode_cost(self._task, finished[1])

    def _on_status(self, message: Any) -> None:
        status = message.status[0]
        if status.name == "supervisor":
            values, self._failed = status_values(status), status.level == ERROR
            self._run.steps_outside_since = int(values.get("outside_since_episode", 0))
            if values["exploring"] == "False":
                self._wanted = int(values["episode"])

    def poll(self) -> float:
        index = self._analyst.episodes
        if index < self._recorded and index in self._episodes and index in self._efforts:
            self._analyst.add(self._episodes[index])
            self._run.add_episode(self._episodes.pop(index), self._efforts.pop(index))
            self._publish()
        elif self._endings and (flown := self._flown) in self._flights.keys() & self._endings:
            self._judge(self._flights.pop(flown), *self._endings.pop(flown))
        elif self._begun and self._status is None and index >= self._wanted:
            self._publish()
        endless = self.options.robot or self.options.keep_serving
        ready = self._written is None and (endless or self._run.served)
        if self._status and ready and not self._acceptance.due:
            self._write(self._status)
        return LONGEST_WAIT

    @property
    def _flown(self) -> int:
        return sum(flight.after == self._analyst.episodes for flight in self._acceptance.flights)

    def _judge(self, episode: Episode, effort: Effort, steps: int, ending: Ending) -> None:
        flight = self._acceptance.add(episode, steps, ending)
        self._run.add_flight(flight, effort)
        if flight.trial and not flight.trial.passed:
            self.get_logger().warning(f"the policy failed its trial: {flight.trial.shortfall}")
        self._publish()

    def _publish(self) -> None:
        acceptance = self._acceptance
        self._status = self._run.status(acceptance, self._wanted)
        model = acceptance.model(final=self._status is not None)
        text = model.to_json()
        if checksum(text) != self._published:
            self._published = checksum(text)
            self._model.publish(String(data=text))
            if model.episodes:
                self._show(*progress(self._run.add_model(model)))
            self._publish_figures(model)
        self._begun = True
        trials = [trial.shortfall or "passed" for trial in acceptance.trials]
        self.report(
            f"has learned from {model.episodes} of {self._wanted} episodes",
            WARN if self._status and model.verdict != "informative" else OK,
            episodes=model.episodes,
            published=self._published,
            final=self._published if self._status else "",
            flights=self._flown,
            due=(self._status and acceptance.due) or "",
            verdict=model.verdict,
            notes=" ".join(model.notes),
            trial=trials[-1] if trials else "",
            predicted_excess=model.predicted_excess,
            delay=model.delay,
        )

    def _publish_figures(self, model: Model) -> None:
        rows, columns = ", ".join(model.learned_states), ", ".join(model.feature_names)
        self._matrix.publish(matrix_message(model.matrix, rows, columns))
        if model.matrix.size <= LARGEST_HESSIAN:
            self._hessian.publish(matrix_message(model.hessian, *["A, row by row"] * 2))
        self._excess.publish(Float64(data=model.predicted_excess))
        self._verdict.publish(String(data=model.verdict))

    def _write(self, status: Status) -> None:
        news = self._run.steps_outside_since, read_changes(self._run.folder)
        if self._written != news:
            self._written = news
            self._display.close()
            if self._analyst.episodes:
                summary = write_results(self._run, self._acceptance.model(final=True), status)
                print_summary(summary, self._run.folder)

    def close(self) -> None:
        self.drain()
        self.poll()
        self._write(self._status or ("failed" if self._failed else "interrupted"))


def main() -> None:
    # With no launcher the folder is unlocked, and a resumed run may be about to write to it.
    run(Estimator, on_orphaned=signal.SIGKILL)


if __name__ == "__main__":
    main()

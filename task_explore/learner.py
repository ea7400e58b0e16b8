"""The explorer, the estimator and the controller, joined for a loop of your own."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from task_explore.acceptance import Acceptance, FlightLaw, Trial
from task_explore.analyst import Analyst
from task_explore.control.policy import Policy, checked_history
from task_explore.errors import DataError, UsageError
from task_explore.exploration.explorers import Explorer
from task_explore.exploration.pilot import Pilot
from task_explore.model import Model, load_model
from task_explore.records import Array, Episode, checked_seed, checked_vectors
from task_explore.task.task import Task, load_task
from task_explore.threads import one_thread


class Learner:
    """Call `act` and `observe` at each step, and `end_episode` after each episode.

    Data that is refused raises `DataError` and changes nothing. The slow work, fitting and
    planning ahead, happens between episodes.
    """

    def __init__(
        self,
        task: Task | str | Path,
        explorer: str | Explorer = "task_driven",
        estimator: str | None = None,
        seed: int = 0,
        prior: Model | str | Path | None = None,
    ) -> None:
        self.task = task if isinstance(task, Task) else load_task(task)
        if prior is not None and not isinstance(prior, Model):
            prior = load_model(prior)
        self._pilot = Pilot(self.task, explorer, checked_seed(seed))
        self.analyst = Analyst(self.task, estimator, seed, prior)
        self.acceptance = Acceptance(self.analyst)
        self._flight: FlightLaw | None = None
        self._unknown = np.full(len(self.task.states), np.nan)
        self._unplanned = True
        self._start_episode(None)

    @property
    def episodes(self) -> int:
        """How many have been learned from."""
        return self.analyst.episodes

    @property
    def trials(self) -> list[Trial]:
        """What the robot has made of the policies so far, oldest first."""
        return self.acceptance.trials

    @property
    def changes(self) -> list[str]:
        """A sentence for each time that the robot was found to have changed between episodes."""
        return list(self.analyst.change_points.found)

    def begin_trial(self) -> bool:
        """Make the next episode one of the policy's trial. False once no more of them is due."""
        if self._rows:
            raise UsageError("an episode is in progress: call end_episode first")
        law = self.acceptance.due
        self._flight = FlightLaw(self.acceptance, law) if law else None
        return law is not None

    @property
    def pilot(self) -> Pilot:
        """The episode in progress: its `step`, `energy` and `recovery_energy`."""
        self._plan()
        return self._pilot

    def _plan(self) -> None:
        if self._unplanned:
            with one_thread():
                self._pilot.begin(self.analyst.model(), self._history)
            self._unplanned = False

    def act(self, x: ArrayLike) -> Array:
        """The input to send at state `x`, inside the budget and the limits."""
        x = checked_vectors(x, self.task.states, "the state")
        if self._flight:
            sent = np.vstack([self._history, *(row[1] for row in self._rows)])
            u = self._flight(x, len(self._rows), sent)
        else:
            u = self.pilot.act(x)
        self._rows.append((self._unknown, u.copy(), self._unknown))
        self._awaiting = True
        return u

    def observe(self, x: ArrayLike, u: ArrayLike, x_next: ArrayLike) -> None:
        """Record a step: its state, the input sent at it, and the state that followed."""
        task, self._reported = self.task, True
        row = (
            checked_vectors(x, task.states, "the state"),
            checked_vectors(u, task.inputs, "the input"),
            checked_vectors(x_next, task.states, "the next state"),
        )
        self._record(row, row[0])

    def miss(self, u: ArrayLike) -> None:
        """Record a step at which `u` was sent, but whose state or next state was lost."""
        self._reported = True
        sent = checked_vectors(u, self.task.inputs, "the input")
        self._record((self._unknown, sent, self._unknown), None)

    def _record(self, row: tuple[Array, Array, Array], x: Array | None) -> None:
        if self._awaiting:
            if self._rows.pop()[1].tobytes() != row[1].tobytes() and not self._flight:
                self.pilot.amend(row[1])
        elif not self._flight and self.pilot.step < self.task.horizon:
            self.pilot.coast(row[1], x)
        self._rows.append(row)
        self._awaiting = False

    def end_episode(self, history: ArrayLike | None = None) -> Episode:
        """Learn from the episode, plan the next, and return what was recorded.

        On a robot that is driven between episodes, give the inputs sent since as `history`,
        oldest first: with a delay, they act in the next episode. An episode with no step does not
        count. One that is refused is dropped, and the next can begin.
        """
        task, sent = self.task, checked_history(self.task, history)
        rows = [(self._unknown, u, self._unknown) for u in self._history] + self._rows
        widths = len(task.states), len(task.inputs), len(task.states)
        episode = Episode(
            *(np.reshape([row[part] for row in rows], (-1, n)) for part, n in enumerate(widths))
        )
        if not self._rows:
            if len(sent):
                self._start_episode(sent)
            return episode
        try:
            if not self._reported:
                raise UsageError("no step was observed: call observe(x, u, x_next) after each act")
            if self._flight:
                self.acceptance.add(episode, len(self._rows), self._flight.ending)
            else:
                self.analyst.add(episode)
        finally:
            self._flight = None
            self._start_episode(sent)
        return episode

    def add_episode(self, episode: Episode) -> None:
        """Learn from an episode recorded earlier, between episodes of your own."""
        if self._rows:
            raise UsageError("an episode is in progress: call end_episode first")
        if not isinstance(episode, tuple | list) or len(episode) != 3:
            raise DataError("an episode is Episode(states, inputs, next_states), one row a step")
        if self._pilot.remembers:
            self._plan()
        self.analyst.add(Episode(*episode))
        self._unplanned, self._flight = True, None

    def _start_episode(self, history: Array | None) -> None:
        self._history = checked_history(self.task, history)
        self._rows: list[tuple[Array, Array, Array]] = []
        self._awaiting, self._reported, self._unplanned = False, False, True
        self._plan()

    def model(self, final: bool = True) -> Model:
        """The model for the episodes ended so far. `final=False` may reuse an older Hessian."""
        return self.acceptance.model(final)

    def policy(self) -> Policy:
        """policy(x, step=None, goal=None) -> u, the best one for `model()`."""
        return self.model().policy()

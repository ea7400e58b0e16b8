"""A change of the robot between episodes, and what of the earlier model it leaves standing."""

from dataclasses import replace

import numpy as np

from task_explore.adaptation.change import explain
from task_explore.adaptation.detection import error_variance, typical_change
from task_explore.estimation.data import Mask, complete
from task_explore.model import Model
from task_explore.models.dynamics import Dynamics
from task_explore.models.memory import lagged, lift
from task_explore.records import Episode
from task_explore.task.task import Task

RECORD = 2  # episodes in a row that a model must have predicted, before a failure can be a change
SURPRISE = 1.6  # the mean square error, in the model's noise, above which it has not
EVIDENCE = 20.0  # the log Bayes factor for a change
LEVERAGE = 4.0  # times the usual: a step beyond that is new ground, where any model may fail


class ChangePoints:
    """Call `changed` with each episode, and the model from the episodes before it.

    A change is an episode that a proven model fails on known ground, and that a few physical
    changes then explain. The episode after a failure is held against the same model, since the
    change may have come in the middle of one.
    """

    def __init__(self) -> None:
        self._record = 0
        self._suspected: Model | None = None
        self.found: list[str] = []  # a sentence for each change

    def changed(self, model: Model, episode: Episode) -> Model | None:
        """After a change: the model from before it, as a prior with its changed rows forgotten."""
        if not model.dynamics.transitions:
            return None
        number, suspected, self._suspected = model.episodes + 1, self._suspected, None
        model = suspected or model
        task, dynamics = model.full.task, model.full.dynamics
        known, surprise = _on_known_ground(task, dynamics, episode)
        record, self._record = self._record, (self._record + 1) * (surprise <= SURPRISE)
        if not (surprise > SURPRISE and (suspected or record >= RECORD)):
            return None
        change = explain(task, dynamics, known)
        if not (change and change.evidence > EVIDENCE and change.misfit < max(2, surprise / 10)):
            self._suspected = None if suspected else model
            return None
        self.found.append(
            f"The robot had changed by episode {number}: {'; '.join(change.findings)}."
        )
        rows = (change.dynamics.matrix != dynamics.matrix).any(axis=1) | (change.push != 0)
        return replace(
            _forgotten(model, rows), lifted=model.lifted and _forgotten(model.lifted, rows)
        )


def _forgotten(model: Model, rows: Mask) -> Model:
    """The model with these rows known only to their order of magnitude."""
    task, dynamics = model.task, model.dynamics
    sizes = np.sqrt(dynamics.gram.diagonal() / max(dynamics.transitions, 1))
    typical = np.outer(typical_change(task, dynamics), 1 / np.where(sizes > 0, sizes, np.inf))
    deviations = (np.abs(dynamics.matrix - task.identity) + typical) * np.isnan(task.known_matrix)
    added = np.square(deviations * rows[:, None])[..., None] * np.eye(len(sizes))
    return replace(model, dynamics=replace(dynamics, covariance=dynamics.covariance + added))


def _on_known_ground(task: Task, dynamics: Dynamics, episode: Episode) -> tuple[Episode, float]:
    """The episode's steps that are like the model's data, and the worst state's error on them."""
    episode = Episode(*(np.asarray(part, dtype=np.float64) for part in episode))
    states, inputs, following = lift(task, episode, dynamics.delay) if task.memory else episode
    variance = error_variance(task, dynamics) + (1e-3 * typical_change(task, dynamics)) ** 2
    sizes = np.sqrt(dynamics.gram.diagonal()) + 1e-100
    gram = dynamics.gram / np.outer(sizes, sizes) + 1e-9 * np.eye(len(sizes))
    with np.errstate(all="ignore"):
        features = task.phi(states, lagged(inputs, dynamics.delay))
        errors = following[:, task.learned_rows] - features @ dynamics.matrix.T
        leverage = (features / sizes @ np.linalg.inv(gram) * features / sizes).sum(axis=1)
        near = (leverage * dynamics.transitions <= LEVERAGE * len(gram)) & complete(errors)
        surprise = (np.square(errors[near]).sum(axis=0) / near.sum() / (variance + 1e-200)).max()
    return Episode(states, inputs, np.where(near[:, None], following, np.nan)), surprise

"""Saved models and policies under today's task file, which may have been edited since."""

import logging
import math
from pathlib import Path

from task_explore import model_file
from task_explore.analyst import redesigned
from task_explore.errors import UsageError
from task_explore.model import Model, check_same_system, load_model
from task_explore.null_space import policy as model_free
from task_explore.runtime.serving import Candidate, Situation, check_verdict, checked
from task_explore.task.changes import changed_keys, rebindings
from task_explore.task.task import Task

# Any other key of a task file is taken to shape the policy.
_FITTING_KEYS = ("delay", "max_delay", "known_entries", "nominal")
_OTHER_KEYS = ("format", "name", "power", "adapt", "probing", "robot", "log")
_MODEL_FREE_KEYS = ("dt", "horizon", "states", "inputs", "goal", "define", "cost")

_log = logging.getLogger(__name__)


def load_prior(path: Path, task: Task) -> Model:
    """A model whose data hold for `task`."""
    prior = load_model(path)
    _check_system(prior, task, f"the prior {path}")
    if prior.verdict == "uninformative":
        _log.warning(f"note: the prior {path} is uninformative: explore well before you serve")
    return prior


def read_saved(name: str) -> str:
    """The text of a saved model or policy; never empty."""
    return model_file.read(name).decode(errors="replace") or " "


def is_model_free(text: str) -> bool:
    return f'"task_explore/{model_free.KIND}"' in text[:100]


def saved_task(text: str, name: str) -> Task:
    """The task that is stored with the model or policy."""
    if is_model_free(text):
        return model_free.policy_from_json(text, name)[0]
    return Model.from_json(text, origin=name).task


def servable_model(text: str, name: str, task: Task, redesign: bool = False) -> Model:
    """The model, with a policy that was designed for `task`.

    Designing one takes seconds, which a node that is serving cannot spare: hence `redesign`.
    """
    model = Model.from_json(text, task, name)
    check_verdict(model, name)
    if model.task.source == task.source:
        return model
    _check_system(model, task, name)
    if task.delay not in (None, model.delay):
        raise UsageError(
            f"{name} has a delay of {model.delay} steps, and {task.origin} states {task.delay}: "
            "fit it again with this task file"
        )
    edited = changed_keys(model.task, task)
    if unused := [key for key in edited if key in _FITTING_KEYS]:
        _log.warning(f"note: the edit of {', '.join(unused)} counts once {name} is fitted again")
    if keys := ", ".join(key for key in edited if key not in _FITTING_KEYS + _OTHER_KEYS):
        if not redesign:
            raise UsageError(
                f"the policy of {name} was designed for another task ({keys} changed): give it "
                "to the launcher as `model`, which designs it again"
            )
        _log.warning(f"note: {keys} changed since {name} was saved: designing its policy again")
    return redesigned(model, task, design=bool(keys))


def _check_system(model: Model, task: Task, name: str) -> None:
    check_same_system(task, model.task, name)
    if changes := "; ".join(change.text for change in rebindings(model.task, task)):
        _log.warning(f"note: {changes}: {name} holds only if the signals mean what they did")


def model_free_policy(text: str, name: str, task: Task, robot: bool) -> model_free.GainPolicy:
    """The policy, if it was learned for `task`. With no model, it cannot be designed again."""
    learned_for, policy = model_free.policy_from_json(text, name)
    if robot:
        raise UsageError(f"{name} is model-free and knows no limits: it is for simulation only")
    if edited := [key for key in changed_keys(learned_for, task) if key in _MODEL_FREE_KEYS]:
        raise UsageError(
            f"{name} was learned for another task ({', '.join(edited)} changed): learn it again"
        )
    return policy


def checked_candidate(text: str, name: str, situation: Situation, robot: bool) -> Candidate:
    """The saved policy, if it is fit to serve."""
    task = situation.task
    if not is_model_free(text):
        return checked(servable_model(text, name, task), name, situation)
    gains = model_free_policy(text, name, task, robot)
    return Candidate(name, task, lambda log, step, *_: gains(log.states[-1], step), math.inf)

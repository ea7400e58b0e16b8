"""What the controller can serve: a saved model, or a saved policy of the model-free learner."""

import math
from pathlib import Path

from task_explore.errors import DataError, UsageError
from task_explore.model import MAX_BYTES, Model
from task_explore.null_space import policy as model_free
from task_explore.runtime.serving import Candidate, Serving
from task_explore.safety.validation import vet
from task_explore.task.task import Task


def read_saved(name: str) -> str:
    """The text of a saved file, or of the model.json in a result folder."""
    path = Path(name).expanduser()
    path = path / "model.json" if path.is_dir() else path
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path}: is missing, or too large: give a model.json, or its folder")
    return path.read_text("utf-8", "replace") or " "


def _is_model_free(text: str) -> bool:
    return f'"task_explore/{model_free.KIND}"' in text[:100]


def saved_task(text: str, name: str) -> Task:
    """The task that is stored with the model or policy."""
    if _is_model_free(text):
        return model_free.policy_from_json(text, name)[0]
    return Model.from_json(text, origin=name).task


def checked_candidate(text: str, name: str, serving: Serving, robot: bool) -> Candidate:
    """The policy, if it is fit to serve from the present state and for the present goal."""
    if _is_model_free(text):
        task, gains = model_free.policy_from_json(text, name)
        if robot:
            raise UsageError(f"{name} is model-free and knows no limits: it is for simulation only")
        if (task.states, task.inputs) != (serving.task.states, serving.task.inputs):
            raise UsageError(f"{name} was learned for other states or inputs")
        return Candidate(name, gains, math.inf)
    model = Model.from_json(text, serving.task, name)
    verdict = vet(model, serving.state, serving.goal, serving.endless)
    if verdict.objection:
        raise UsageError(f"the policy of {name} fails its check: {verdict.objection}")
    policy = model.policy()
    policy(serving.state, None if serving.endless else 0, serving.goal)  # it solves on first use
    return Candidate(name, policy, verdict.alarm, model)

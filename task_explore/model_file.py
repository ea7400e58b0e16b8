"""The format of `model.json`: the fitted arrays, beside the text of the task file."""

import json
from contextlib import suppress
from dataclasses import fields
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from task_explore.control.design import controller_design
from task_explore.errors import DataError, printable
from task_explore.estimation.verdict import Judgement
from task_explore.files import MODEL, SUMMARY, dump_document, parse_document
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, is_number
from task_explore.task.schema import MAX_DELAY, MAX_MEMORY
from task_explore.task.task import Task, parse_task

FORMAT_VERSION = 2
MAX_BYTES = 1 << 30

Fields = dict[str, Any]


def read(path: str | Path) -> bytes:
    """The content of a saved model or policy, or of the model.json in a result folder."""
    path = Path(path).expanduser()
    path = path / MODEL if path.is_dir() else path
    if not path.is_file():
        raise DataError(f"{path}: no such file: give a model.json, or the folder of a result")
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path}: is over {MAX_BYTES >> 20} MB, so it is not a model.json")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}: check the path") from None
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        summary, stored = json.loads(path.with_name(SUMMARY).read_bytes()), json.loads(content)
        if "judgement" not in stored and summary["transitions"] == stored["transitions"]:
            reasons = {key: summary[key] for key in ("doubts", "remarks")}
            judgement = {"level": summary["verdict"], **reasons}
            return json.dumps(stored | {"judgement": judgement}).encode()
    return content


def encode(model: Any) -> str:
    """The text of a `Model`. Floats survive exactly."""
    lifted = _body(model.lifted) if model.lifted else None
    body = _body(model) | {"lifted": lifted, "task": model.task.source}
    return dump_document("model", FORMAT_VERSION, body)


def _body(model: Any) -> dict[str, Any]:
    dynamics = {
        part.name: np.asarray(getattr(model.dynamics, part.name)).tolist()
        for part in fields(Dynamics)
    }
    return {
        "learned_states": model.learned_states,
        "feature_names": model.feature_names,
        "episodes": model.episodes,
        "stabilising": model.stabilising,
        "judgement": model.judgement and model.judgement.model_dump(),
        "notes": list(model.notes),
        **dynamics,
        "parameters": model.parameters.tolist(),
        "reach": None if model.reach is None else model.reach.tolist(),
        "input_reach": None if model.input_reach is None else model.input_reach.tolist(),
        "hessian_root": model.hessian_root.tolist(),
        "chosen_features": model.task.chosen_features is not None,
        "memory": model.task.memory,
    }


def _from_version_1(entries: dict[str, Any]) -> dict[str, Any]:
    """Version 1 tells the verdict of `fit` only by a note, or by the summary that `read` adds."""
    warning = "The logs are not informative for this task: do not use this model."
    notes = entries["notes"] if isinstance(entries.get("notes"), list) else []
    level = "doubtful" if notes or not entries.get("stabilising") else "informative"
    judgement = {"level": "uninformative" if warning in notes else level, "doubts": notes}
    added = {"judgement": judgement if entries.get("transitions") else None, "input_reach": None}
    return added | {"chosen_features": False} | entries


def decode(text: str | bytes, origin: str, likely: Task | None = None) -> tuple[Fields, Fields]:
    """The fields of the `Model` in `text`, and of any lifted one. A `likely` task is not parsed."""
    entries = parse_document(text, "model", FORMAT_VERSION, origin)
    entries = _from_version_1(entries) if entries["version"] == 1 else entries
    stored = _Document({"memory": 0} | entries, origin)
    source = stored.value("task", str)
    where = likely.origin if likely and likely.source == source else f"{origin}: task"
    fields = _fields(stored, source, where)
    if not stored.has("lifted"):
        return fields, {}
    return fields, _fields(_Document(stored.value("lifted", dict), origin), source, where)


def _fields(stored: "_Document", source: str, origin: str) -> Fields:
    names = stored.value("feature_names", list)
    chosen = tuple(map(str, names)) if stored.value("chosen_features", bool) else None
    task = parse_task(source, origin, chosen, stored.count("memory", MAX_MEMORY))
    for key in ("learned_states", "feature_names"):
        if stored.value(key, list) != getattr(task, key):
            raise stored.damaged(f"{key} are not those of its task")

    n_x, (n_learned, n_phi) = len(task.states), task.identity.shape
    dynamics = Dynamics(
        matrix=stored.array("matrix", n_learned, n_phi),
        covariance=stored.array("covariance", n_learned, n_phi, n_phi),
        noise=stored.array("noise", n_x, n_x),
        gram=stored.array("gram", n_phi, n_phi),
        delay=stored.count("delay", MAX_DELAY),
        transitions=stored.count("transitions"),
        sensor_noise=stored.array("sensor_noise", n_x),
        excited=stored.array("excited", n_phi) > 0,
        margin=stored.array("margin", n_learned, n_phi, n_phi) if stored.has("margin") else None,
    )
    squares = dynamics.noise.diagonal(), dynamics.gram.diagonal(), dynamics.sensor_noise
    if np.concatenate(squares).min() < 0:
        raise stored.damaged("noise, sensor_noise or gram holds a negative variance")
    notes = [printable(note) for note in stored.value("notes", list)]
    try:
        judged = stored.value("judgement", object)
        judgement = None if judged is None else Judgement.model_validate(judged)
    except ValidationError:
        raise stored.damaged("judgement is no verdict") from None
    parameters = stored.array("parameters", -1)
    if not controller_design(task).accepts(parameters) and not stored.has("lifted"):
        raise stored.damaged("parameters are not those of its policy")
    return {
        "task": task,
        "dynamics": dynamics,
        "episodes": stored.count("episodes"),
        "parameters": parameters,
        "hessian_root": stored.array("hessian_root", n_learned * n_phi, -1),
        "stabilising": stored.value("stabilising", bool),
        "notes": notes,
        "judgement": judgement,
        "reach": stored.optional_array("reach", 2, n_x),
        "input_reach": stored.optional_array("input_reach", 2, 2, len(task.inputs)),
    }


class _Document:
    """Entries of the expected kind, or a DataError that names the one at fault."""

    def __init__(self, entries: dict[str, Any], origin: str) -> None:
        self._entries, self._origin = entries, origin

    def damaged(self, reason: str) -> DataError:
        return DataError(f"{self._origin}: is damaged: {reason}: restore it, or fit it again")

    def has(self, key: str) -> bool:
        return self._entries.get(key) is not None

    def value(self, key: str, kind: type) -> Any:
        if key not in self._entries or not isinstance(self._entries[key], kind):
            raise self.damaged(f"{key} is missing, or of the wrong type")
        return self._entries[key]

    def count(self, key: str, most: int = 2**62) -> int:
        count = self.value(key, Real)  # some tools save 2 as 2.0
        if not 0 <= count <= most or count % 1:
            raise self.damaged(f"{key} is out of range")
        return int(count)

    def optional_array(self, key: str, *shape: int) -> Array | None:
        return None if self.value(key, object) is None else self.array(key, *shape)

    def array(self, key: str, *shape: int) -> Array:
        """-1 in `shape` allows any length."""
        entry = self.value(key, list)
        try:
            values = np.array(entry, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            raise self.damaged(f"{key} is not an array of numbers") from None
        sized = all(want in (got, -1) for want, got in zip(shape, values.shape, strict=False))
        if values.ndim != len(shape) or not sized or not is_number(values).all():
            raise self.damaged(f"{key} is not finite, absurdly large, or not of shape {shape}")
        return values

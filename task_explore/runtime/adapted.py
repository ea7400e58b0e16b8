"""What serving leaves beside a model.json, which itself is never overwritten."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from task_explore.errors import DataError, printable
from task_explore.files import MODEL, write_atomically
from task_explore.runtime.node_monitor import checksum
from task_explore.runtime.results import read_record, write_record
from task_explore.runtime.topics import HOME

KEPT_CHANGES = 200


class Change(BaseModel):
    """An event of the controller's."""

    model_config = ConfigDict(defer_build=True)

    date: Annotated[str, AfterValidator(printable)]
    time: float  # s of service
    text: Annotated[str, AfterValidator(printable)]
    new_model: bool


class _Changes(BaseModel):
    model_config = ConfigDict(defer_build=True)

    changes: list[Change]


def read_changes(folder: Path) -> list[Change]:
    """Those of the folder's model.json, on any robot, oldest first."""
    found = (_read(path) for path in folder.glob(f"{Path(MODEL).stem}.changes*.json"))
    return sorted((change for each in found for change in each), key=lambda change: change.date)


def _read(path: Path) -> list[Change]:
    try:
        return read_record(path, "changes", _Changes).changes
    except (DataError, OSError):  # a lost history must not keep a robot or a report waiting
        return []


class AdaptedFiles:
    """The adapted model and the log of changes, for the model at `path` with this `text`.

    Their names hold the namespace, so that a simulation's never reach a robot, nor one robot's
    another.
    """

    def __init__(self, path: Path, text: str, namespace: str) -> None:
        path = path.expanduser()
        path = path / MODEL if path.is_dir() else path
        robot = namespace.removesuffix(f"/{HOME}").rstrip("/").replace("/", ".")
        self.model = path.with_name(f"{path.stem}.adapted{robot}.json")
        self._changes = path.with_name(f"{path.stem}.changes{robot}.json")
        self._head = json.dumps({"adapted_from": checksum(text)})[:-1] + ", "

    def read(self) -> str:
        """The adapted model's text; empty if there is none, or if it came from another model."""
        try:
            text = self.model.read_text(errors="replace")
        except OSError:
            return ""
        return text if text.startswith(self._head) else ""

    def add(self, time: float, text: str, model: str | None) -> None:
        """Store an event, and the text of the `model` that took over at it."""
        if model:
            write_atomically(self.model, self._head + model[1:])
        date = datetime.now().astimezone().isoformat(timespec="milliseconds")
        new = Change(date=date, time=time, text=text, new_model=bool(model))
        kept = [*_read(self._changes), new][-KEPT_CHANGES:]
        write_record(self._changes, "changes", _Changes(changes=kept).model_dump())

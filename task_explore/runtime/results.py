"""The output folder of `run`, `launch` and `fit`. A result is never overwritten."""

import math
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeInt,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
)

from task_explore import files
from task_explore.errors import DataError, UsageError
from task_explore.files import BAG, EPISODES, MODEL, POLICY, PRIOR, REPORT, SETTINGS, SUMMARY
from task_explore.task.changes import rebindings
from task_explore.task.task import Task, parse_task

if TYPE_CHECKING:
    from task_explore.model import Model
    from task_explore.plants.world import World

_OUTPUTS = (MODEL, SUMMARY, REPORT, BAG, EPISODES, POLICY, files.TRIALS, files.FLIGHTS)
_LOCK = ".task-explore.lock"
_VERSION = 1
_Record = TypeVar("_Record")
# A run may carry on with other limits or another cost, but not with other values of these.
_DEFINING = ("name", "dt", "horizon", "states", "inputs", "feature_names")


class Settings(BaseModel):
    """What a result was made with: enough to carry on from it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    command: str  # run, launch, fit or null-space
    backend: str  # analytic, pybullet, robot or log
    task: str  # the task file's text
    explorer: str | None = None
    estimator: str | None = None
    seed: NonNegativeInt = 0
    episodes: int | None = None  # asked for, in total
    target_excess: PositiveFloat | None = None
    world: str | None = None  # the text of the world file or simulated model
    world_origin: str | None = None
    namespace: str | None = None  # of the robot

    def simulating(self, world: "World | None") -> "Settings":
        """The same, with this world stored."""
        if world is None:
            return self
        origin = str(Path(world.origin).absolute())
        stored = {"backend": world.backend, "world": world.source, "world_origin": origin}
        return self.model_copy(update=stored)

    def load_world(self, task: Task) -> "World | None":
        """The stored world; None on a robot."""
        from task_explore.plants.world import parse_world

        if self.world is None:
            return None
        return parse_world(task, self.world, self.world_origin or "world")


class Results:
    """A folder that this process alone writes to, until `close`. Use it in a `with` block."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = FileLock(folder / _LOCK, timeout=0, thread_local=False)
        self._new = self._made_folder = False
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError(
                f"{folder} is in use by a run that is still going: stop it, or give another --out"
            ) from None

    @classmethod
    def create(
        cls, out: Path | None, name: str, settings: Settings, prior: "Model | None" = None
    ) -> "Results":
        """Take `out`, which must hold no result, or else the next free `runs/NAME-N`."""
        folder = _new_folder(name) if out is None else out.expanduser()
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--out {folder} is a file: give a folder")
        created = out is None or not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        results = cls(folder)
        taken = [name for name in (*_OUTPUTS, SETTINGS, PRIOR) if (folder / name).exists()]
        if taken:
            results.close()
            resumable = settings.command in ("run", "launch", "compare")
            way = ", or add --resume to carry on from it" if resumable else ""
            raise UsageError(
                f"{folder} already holds a result ({taken[0]}), which is never overwritten: "
                f"give another --out{way}"
            )
        results._new, results._made_folder = True, created
        if prior is not None:
            prior.save(folder / PRIOR)
        results.save_settings(settings)
        return results

    @classmethod
    def resume(cls, out: Path | None, task: Task, command: str) -> "Results":
        """Take the folder of an earlier run of the same command on the same task."""
        if out is None:
            raise UsageError("--resume needs --out, the folder of the run to carry on from")
        folder = out.expanduser()
        if not (folder / SETTINGS).is_file():
            raise UsageError(f"{folder} holds no run to resume: check --out, or drop --resume")
        earlier = read_settings(folder)
        way = f"start a new run with --prior {folder / MODEL}"
        if earlier.command != command:
            raise UsageError(f"{folder} was made by `{earlier.command}`, not `{command}`: {way}")
        if earlier.task != task.source:
            before = parse_task(earlier.task, str(folder / SETTINGS))
            changed = [key for key in _DEFINING if getattr(before, key) != getattr(task, key)]
            if changed:
                raise UsageError(
                    f"{folder} holds a run of another task ({', '.join(changed)} changed): "
                    f"give the earlier task file, or {way}"
                )
            if changes := rebindings(before, task):
                doubtful = not any(change.changes_meaning for change in changes)
                raise UsageError(
                    f"{folder} was recorded under another robot binding "
                    f"({'; '.join(change.text for change in changes)}): give the earlier task "
                    f"file, or {way if doubtful else 'start a new run'}"
                )
        results = cls(folder)
        for draft in (draft for name in _OUTPUTS for draft in folder.glob(f".{name}.[0-9]*")):
            draft.unlink()  # left by a process that was killed while it wrote
        return results

    @property
    def settings(self) -> Settings:
        """As last saved."""
        return read_settings(self.folder)

    def save_settings(self, settings: Settings) -> None:
        """Replace the settings, as a resumed run does that was given other options."""
        write_record(self.folder / SETTINGS, "settings", settings.model_dump())

    def close(self) -> None:
        """Let go of the folder. A new one that got no result leaves nothing behind."""
        unused = self._new and not any((self.folder / name).exists() for name in _OUTPUTS)
        for name in (SETTINGS, PRIOR) if unused else ():
            (self.folder / name).unlink(missing_ok=True)
        self._lock.release()
        with suppress(OSError):
            (self.folder / _LOCK).unlink(missing_ok=True)
            if unused and self._made_folder:
                self.folder.rmdir()

    def __enter__(self) -> "Results":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read_settings(folder: Path) -> Settings:
    """The settings that `Results.create` stored in `folder`."""
    return read_record(folder / SETTINGS, "settings", Settings)


def save_summary(folder: Path, summary: dict[str, Any]) -> None:
    write_record(folder / SUMMARY, "summary", summary)


def read_record(path: Path, kind: str, record: type[_Record]) -> _Record:
    """What `write_record` wrote, validated as a `record`."""
    document = files.parse_document(path.read_bytes(), kind, _VERSION, path)
    try:
        return TypeAdapter(record).validate_python(document)
    except ValidationError as error:
        key = next(iter(error.errors()[0]["loc"]), kind)
        raise DataError(f"{path}: '{key}' is missing or damaged: restore the file") from None


def write_record(path: Path, kind: str, body: dict[str, Any]) -> None:
    """Arrays become lists, and what is not finite becomes null."""
    files.write_atomically(path, files.dump_document(kind, _VERSION, _plain(body), indent=2))


def _new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w-]+", "_", name)[:40].strip("_-") or "task"
    used = (path.name.rpartition("-")[2] for path in Path("runs").glob(f"{stem}-*"))
    numbers = count(1 + max((int(number) for number in used if number.isdecimal()), default=0))
    Path("runs").mkdir(exist_ok=True)
    while True:
        folder = Path("runs", f"{stem}-{next(numbers)}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

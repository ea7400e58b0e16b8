"""A rosbag2 MCAP recording that survives kill -9 and a full disk."""

from __future__ import annotations

import fcntl
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import yaml
from mcap.records import Channel, Message, Schema

from task_explore.bindings.messages import JOINT_STATE, message_class
from task_explore.bindings.transitions import (
    TRANSITION_TOPIC,
    episode_transitions,
    transition_names,
    transition_values,
)
from task_explore.errors import UsageError
from task_explore.files import dump_document
from task_explore.logs.recorded import RUN_TOPIC, RUN_VERSION, STRING, read_run, standard_types
from task_explore.logs.repair import METADATA, QOS_KEY, McapFile, file_number, mcap_files, repair
from task_explore.records import Episode
from task_explore.task.task import Task

# A new file starts after this many bytes of messages, which bounds the index held in memory
# and the time and space that a repair takes.
SPLIT_BYTES = 128 * 2**20
# Of the full files that hold no episode, as those of a long service, the latest so many are kept.
SPARE_FILES = 8
# Held while recording and given back when the disk fills, so that the run can still end well.
RESERVE_BYTES = 4 * 2**20
_RESERVE = ".reserve"

_UNLIMITED = {"sec": 0, "nsec": 0}
_LATCHED = yaml.safe_dump(
    [
        {
            "history": 1,  # keep last
            "depth": 1,
            "reliability": 1,  # reliable
            "durability": 1,  # transient local
            "deadline": dict(_UNLIMITED),
            "lifespan": dict(_UNLIMITED),
            "liveliness": 1,  # automatic
            "liveliness_lease_duration": dict(_UNLIMITED),
            "avoid_ros_namespace_conventions": False,
        }
    ],
    sort_keys=False,
)
_MSG_NAMES = {"boolean": "bool", "octet": "byte", "float": "float32", "double": "float64"}


class Recording:
    """Adds a file to the bag's folder. Use it in a `with` block.

    What was written before a `sync` survives a crash. `metadata.yaml` exists only while the bag
    is whole, as with rosbag2, so that no reader takes part of a bag for all of it.
    """

    def __init__(
        self,
        bag: Path,
        task: Task,
        settings: Mapping[str, Any],
        topics: Mapping[str, str] | None = None,
    ) -> None:
        """An earlier recording in the folder is repaired and carried on.

        `topics` gives the full name under which each of the task's topics is stored.
        """
        self.bag = bag
        self._run = _run_message(task, dict(settings), topics or {})
        self._channels: dict[str, tuple[Schema, Channel]] = {}
        self._spare: list[Path] = []
        self._precious = False  # whether the present file holds part of an episode
        self.sound = True  # until a write fails
        bag.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(_sole_writer(bag))
            read_run(bag)  # refuses a newer format
            stack.callback((bag / _RESERVE).unlink, missing_ok=True)
            (bag / _RESERVE).unlink(missing_ok=True)
            if mcap_files(bag):
                repair(bag)
            (bag / _RESERVE).write_bytes(os.urandom(RESERVE_BYTES))  # zeros might be compressed
            self._output, self._size = _new_file(bag, self._run), 0
            self._held = stack.pop_all()

    def add_topic(self, topic: str, message_type: str, latched: bool = False) -> None:
        """`topic` is the full name, and the type must be installed."""
        self._channels[topic] = _channel(topic, message_type, latched)

    def write(self, topic: str, data: bytes) -> None:
        """Add a serialised message, received now."""
        self._precious |= topic.endswith((f"/{TRANSITION_TOPIC}", "/trial"))
        with self._watching_the_disk():
            self._output.write(*self._channels[topic], _received(data))
        self._size += len(data)

    def sync(self) -> None:
        """Return once everything is on the disk. Raises OSError if it cannot be."""
        with self._watching_the_disk():
            full = self._size > SPLIT_BYTES
            self._output.sync(finish=full)
            if full:
                self._output.file.close()
                self._spare += [] if self._precious else [Path(self._output.file.name)]
                while len(self._spare) > SPARE_FILES:
                    self._spare.pop(0).unlink(missing_ok=True)
                self._output, self._size = _new_file(self.bag, self._run), 0
                self._precious = False

    def close(self) -> None:
        """Write the index and the metadata. After a failed write the bag stays torn."""
        with self._held:
            (self.bag / _RESERVE).unlink(missing_ok=True)
            if self.sound and not self._output.file.closed:
                with self._watching_the_disk():
                    self._output.sync(finish=True)
                self._output.file.close()
                repair(self.bag)

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _watching_the_disk(self) -> Iterator[None]:
        if not self.sound:
            raise OSError(f"{self.bag}: the recording has already failed")
        try:
            yield
        except OSError as error:
            self.sound = False
            with suppress(OSError):
                self._output.file.close()
            (self.bag / _RESERVE).unlink(missing_ok=True)
            raise OSError(
                f"cannot record to {self.bag} ({error.strerror}). Finished episodes are safe: "
                "make room, then carry on with --resume"
            ) from None


def rescue(
    bag: Path, task: Task, episodes: Mapping[int, Episode], namespace: str = "/task_explore"
) -> None:
    """Store episodes, by index, that a dead recorder may have missed, and close its bag."""
    bag.mkdir(parents=True, exist_ok=True)
    (bag / _RESERVE).unlink(missing_ok=True)
    if episodes:
        store = standard_types()
        channel = _channel(f"{namespace.rstrip('/')}/{TRANSITION_TOPIC}", JOINT_STATE)
        header = store.types["std_msgs/msg/Header"](
            store.types["builtin_interfaces/msg/Time"](0, 0), ""
        )
        names = transition_names(task)
        # Under a hidden name until it is whole: a recorder that is closing would "repair" it.
        draft = bag / ".rescue"
        with draft.open("wb") as file:
            output = _started(file, _run_message(task, None, {}))
            for index, episode in sorted(episodes.items()):
                for values in map(transition_values, episode_transitions(index, episode)):
                    row = store.types[JOINT_STATE](header, names, values, values[:0], values[:0])
                    output.write(*channel, _received(store.serialize_cdr(row, JOINT_STATE)))
            output.sync(finish=True)
        draft.replace(bag / f"rescued_{_next_number(bag)}.mcap")
        (bag / METADATA).unlink(missing_ok=True)
    # A recorder that is only slow closes the bag itself, and a torn bag can still be read.
    with suppress(UsageError, OSError), _sole_writer(bag):
        repair(bag)


@cache
def message_definition(message_type: str) -> str:
    """A type and all that it uses, in the `ros2msg` form that rosbag2 stores."""
    pending, parts = [message_type.replace("/msg/", "/")], []
    for name in pending:
        lines = [] if name == pending[0] else ["=" * 80, f"MSG: {name}"]
        for field, idl in message_class(name).get_fields_and_field_types().items():
            # rclpy gives IDL: sequence<double, 3> is float64[<=3], and string<8> is string<=8.
            kind = re.sub(r"string<(\d+)>", r"string<=\1", idl)
            kind = re.sub(r"^sequence<(.*), (\d+)>$", r"\1[<=\2]", kind)
            kind = re.sub(r"^sequence<(.*)>$", r"\1[]", kind)
            base, bracket, size = kind.partition("[")
            lines.append(f"{_MSG_NAMES.get(base, base)}{bracket}{size} {field}")
            if "/" in base and base not in pending:
                pending.append(base)
        parts.append("\n".join(lines))
    return "\n".join(parts) + "\n"


@contextmanager
def _sole_writer(bag: Path) -> Iterator[None]:
    folder = os.open(bag, os.O_RDONLY)
    try:
        for attempts_left in reversed(range(20)):  # a recorder that is closing needs a moment
            with suppress(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if not attempts_left:
                raise UsageError(f"{bag} is being recorded: stop that run first")
            time.sleep(0.05)
        yield
    finally:
        os.close(folder)


def _channel(topic: str, message_type: str, latched: bool = False) -> tuple[Schema, Channel]:
    definition = message_definition(message_type).encode()
    metadata = {QOS_KEY: _LATCHED if latched else ""}
    return (
        Schema(id=0, name=message_type, encoding="ros2msg", data=definition),
        Channel(id=0, topic=topic, message_encoding="cdr", metadata=metadata, schema_id=0),
    )


def _received(data: bytes | memoryview) -> Message:
    now = time.time_ns()
    return Message(channel_id=0, log_time=now, data=bytes(data), publish_time=now, sequence=0)


def _run_message(task: Task, settings: dict[str, Any] | None, topics: Mapping[str, str]) -> bytes:
    store = standard_types()
    content = {"task": task.source, "settings": settings, "topics": dict(topics)}
    text = dump_document("recording", RUN_VERSION, content)
    return bytes(store.serialize_cdr(store.types[STRING](text), STRING))


def _started(file: IO[bytes], run: bytes) -> McapFile:
    output = McapFile(file)
    output.write(*_channel(RUN_TOPIC, STRING, latched=True), _received(run))
    return output


def _next_number(bag: Path) -> int:
    return max(map(file_number, mcap_files(bag)), default=-1) + 1


def _new_file(bag: Path, run: bytes) -> McapFile:
    """The bag's next file, which starts with the task and settings."""
    (bag / METADATA).unlink(missing_ok=True)
    output = _started((bag / f"bag_{_next_number(bag)}.mcap").open("xb"), run)
    output.sync()
    # A file's name is safe from a power cut only once its folder is.
    folder = os.open(bag, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    return output

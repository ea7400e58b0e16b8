"""Opening bags of every kind: ROS 1 and 2, a folder or a bare file, split, compressed or torn.

The storage files say all that is needed, so a metadata.yaml that is stale or missing does no harm.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection, MessageDefinitionFormat
from rosbags.typesys import (
    Stores,
    TypesysError,
    get_types_from_idl,
    get_types_from_msg,
    get_typestore,
)
from rosbags.typesys.store import Typestore

from task_explore.errors import DataError, shorten
from task_explore.logs.batches import Batch, batches
from task_explore.logs.recorded import standard_types
from task_explore.logs.repair import is_whole, repaired_copy
from task_explore.logs.sources import storage_files
from task_explore.logs.tally import Tally

_BLOCK_BYTES = 8_000_000
_BLOCK_MESSAGES = 20_000
_ZSTD = b"\x28\xb5\x2f\xfd"
_IDL_PART = re.compile(r"^=+\nIDL: .*\n", re.MULTILINE)


class Topic(NamedTuple):
    """A topic of a bag."""

    name: str
    type: str
    messages: int


class Bag:
    """An open bag. `definitions` are folders with .msg files, for a bag that carries none."""

    def __init__(
        self, path: Path, readers: list[Any], tally: Tally, definitions: Sequence[Path]
    ) -> None:
        self.path, self._readers, self._tally = path, readers, tally
        self._folders = [*definitions, path if path.is_dir() else path.parent]
        self._types: dict[str, Typestore] = {}
        counts: Counter[tuple[str, str]] = Counter()
        for reader in readers:
            for connection in reader.connections:
                counts[connection.topic, connection.msgtype] += connection.msgcount
        self.topics = [Topic(*key, count) for key, count in sorted(counts.items())]

    def read(
        self, topics: Collection[str], block_messages: int = _BLOCK_MESSAGES
    ) -> Iterator[tuple[str, list[int], Batch]]:
        """Batches of these topics' messages and when each was recorded (ns). Others stay raw.

        A batch has only its first message's text: `block_messages=1` keeps that of each.
        """
        for reader in self._readers:
            wanted = [each for each in reader.connections if each.topic in topics]
            blocks = self._blocks(reader, wanted, block_messages) if wanted else ()
            for connection, times, messages in blocks:
                if messages[0][:4] == _ZSTD:
                    messages = [_inflated(message) for message in messages]
                ros1, left = isinstance(reader, rosbag1.Reader), len(messages)
                for batch in batches(messages, connection.msgtype, self._store(connection), ros1):
                    left -= len(batch.rows)
                    yield connection.topic, [times[row] for row in batch.rows], batch
                text = f"messages on {connection.topic} do not match their type and are left out"
                self._tally.add("unreadable", left, text)

    def lack(self, topic: Topic) -> str:
        """Why a topic cannot be decoded; empty if it can."""
        try:
            for reader in self._readers:
                for connection in reader.connections:
                    if connection.topic == topic.name:
                        self._store(connection)
        except DataError as error:
            return str(error).removeprefix(str(self.path)).lstrip(": ")
        return ""

    def _blocks(
        self, reader: Any, wanted: list[Connection], block_messages: int
    ) -> Iterator[tuple[Connection, list[int], list[bytes]]]:
        blocks: dict[int, tuple[Connection, list[int], list[bytes]]] = {}
        size = count = 0
        try:
            for connection, time, message in reader.messages(wanted):
                if connection.id not in blocks:
                    blocks[connection.id] = connection, [], []
                _, times, messages = blocks[connection.id]
                times.append(time)
                messages.append(message)
                size, count = size + len(message), count + 1
                if size > _BLOCK_BYTES or count % block_messages == 0:
                    yield from blocks.values()
                    blocks, size = {}, 0
        except Exception as error:  # each storage and each decompressor has errors of its own
            text = f"a file is damaged after {count} of the messages wanted ({shorten(error)})"
            self._tally.add("truncated", 1, text)
        yield from blocks.values()

    def _store(self, connection: Connection) -> Typestore:
        """Codecs for one type alone: another topic's faulty definition must not matter."""
        name, definition = connection.msgtype, connection.msgdef
        if name not in self._types:
            try:
                if definition.format == MessageDefinitionFormat.NONE or not definition.data:
                    found = self._defined_elsewhere(name)
                elif definition.format == MessageDefinitionFormat.MSG:
                    found = get_types_from_msg(definition.data, name)
                else:
                    parts = filter(str.strip, _IDL_PART.split(definition.data))
                    found = {k: v for part in parts for k, v in get_types_from_idl(part).items()}
                self._types[name] = self._completed(found, name)
            except TypesysError as error:
                raise DataError(
                    f"{self.path}: cannot read the definition of {shorten(name)}: {shorten(error)}"
                ) from None
        return self._types[name]

    def _completed(self, found: dict[str, Any], name: str) -> Typestore:
        """A store of `found` and of every type that `name` needs."""
        store = get_typestore(Stores.EMPTY)
        needed, seen = [name], set()
        while needed:
            if (kind := needed.pop()) not in seen:
                seen.add(kind)
                found = found if kind in found else self._defined_elsewhere(kind) | found
                needed += re.findall(r"'(\w+/\w+/\w+)'", repr(found[kind][1]))
        store.register({kind: found[kind] for kind in seen})
        return store

    def _defined_elsewhere(self, name: str) -> dict[str, Any]:
        if name in standard_types().fielddefs:
            return {name: standard_types().fielddefs[name]}
        package, *_, kind = name.split("/")
        installed = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
        for folder in (*self._folders, *(Path(prefix, "share") for prefix in installed if prefix)):
            for place in (folder / package / "msg", folder / "msg", folder):
                if (file := place / f"{kind}.msg").is_file():
                    return dict(get_types_from_msg(file.read_text(errors="replace"), name))
        raise DataError(
            f"{self.path} does not hold the definition of {shorten(name)}: give the folder with "
            f"{shorten(kind)}.msg as --messages, or source the workspace that has it"
        )


@contextmanager
def open_bag(path: Path, tally: Tally, definitions: Sequence[Path] = ()) -> Iterator[Bag]:
    """The bag at `path`, which is left as it is."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="task-explore-")))
        readers, failures = [], []
        for number, file in enumerate(storage_files(path)):
            (folder := scratch / str(number)).mkdir()
            try:
                readers.append(stack.enter_context(_reader(file, folder, tally)))
            except Exception as error:  # as in `_blocks`
                cause = re.sub(rf"'?{re.escape(str(folder))}\S+ ?", "", str(error))
                cause = shorten(cause, 200) if file.stat().st_size else "it is empty"
                failures.append(f"{file} cannot be read: {cause}")
                tally.add("truncated", 1, f"{failures[-1]}; it is left out")
        if not readers:
            raise DataError(
                f"{failures[0]}. If its recording was cut off, mend it first: with `rosbag "
                "reindex` for a .bag file, or sqlite3's .recover for a .db3 file"
            )
        yield Bag(path, readers, tally, definitions)


def _reader(file: Path, scratch: Path, tally: Tally) -> Any:
    kind = Path(file.name.lower().removesuffix(".zstd")).suffix
    # Under a plain name, which the libraries need for their URIs and their choice of format.
    plain = scratch / f"storage{kind}"
    if file.suffix.lower() == ".zstd":
        with zstandard.open(file, "rb") as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target)
    else:
        plain.symlink_to(file.resolve())
    if kind == ".mcap" and not is_whole(plain) and plain.stat().st_size:
        tally.add("truncated", 1, f"{file.name} is cut short: what is whole was read")
        plain = repaired_copy(plain, scratch)
    return rosbag1.Reader(plain) if kind == ".bag" else rosbag2.Reader(plain)


def _inflated(message: bytes) -> bytes:
    try:
        return zstandard.decompress(message, max_output_size=_BLOCK_BYTES)
    except zstandard.ZstdError:
        return b""

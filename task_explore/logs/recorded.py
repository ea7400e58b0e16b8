"""Reading back what a run recorded, from a whole bag or a torn one, with no ROS installed."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from task_explore.bindings.messages import JOINT_STATE
from task_explore.bindings.transitions import TRANSITION_TOPIC, EpisodeCollector
from task_explore.errors import DataError
from task_explore.files import parse_document
from task_explore.logs.repair import mcap_files, salvaged_messages
from task_explore.records import Episode

RUN_TOPIC = "/task_explore/run"
RUN_VERSION = 1
STRING = "std_msgs/msg/String"


class Run(NamedTuple):
    """What a recording was made with."""

    task: str  # the task file's text
    settings: dict[str, Any]


def read_run(bag: Path) -> Run | None:
    """The task and settings of the latest run in a bag; None if another program recorded it."""
    runs = (each for each in _run_documents(bag) if each["settings"] is not None)
    return next((Run(each["task"], each["settings"]) for each in runs), None)


def stored_names(bag: Path, topic: str) -> set[str]:
    """The full names that a task's topic had in each run of a bag, where the run says."""
    return {
        stored
        for document in _run_documents(bag)
        for name, stored in document.get("topics", {}).items()
        if name.lstrip("/") == topic.lstrip("/")
    }


def _run_documents(bag: Path) -> Iterator[dict[str, Any]]:
    """What each file of a recording starts with, the latest first."""
    for path in reversed(mcap_files(bag)):
        first = next(salvaged_messages(path), None)
        if first and (first[1].topic, first[0].name) == (RUN_TOPIC, STRING):
            text = _decoded(first[2].data, STRING, path).data
            yield parse_document(text, "recording", RUN_VERSION, path)


def read_episodes(bag: Path) -> list[Episode]:
    """The finished episodes in order, exactly as the estimator got them."""
    read_run(bag)  # refuses a newer format
    episodes: dict[tuple[int, bytes], Episode] = {}
    collector = EpisodeCollector()
    for path in mcap_files(bag):
        for schema, _, message in salvaged_messages(path, f"/{TRANSITION_TOPIC}"):
            if schema.name == JOINT_STATE:
                finished = collector.add(_decoded(message.data, JOINT_STATE, path))
                if finished:
                    index, episode = finished
                    # A rescued episode may also have reached the recorder.
                    episodes[index, b"".join(part.tobytes() for part in episode)] = episode
    return [episodes[key] for key in sorted(episodes, key=lambda key: key[0])]


@cache
def standard_types() -> Typestore:
    """Codecs of the standard messages, which have kept their layout since Humble."""
    return get_typestore(Stores.ROS2_HUMBLE)


def _decoded(data: bytes, message_type: str, path: Path) -> Any:
    try:
        return standard_types().deserialize_cdr(data, message_type)
    except SerdeError as error:
        raise DataError(f"{path}: holds a damaged message ({error})") from None

"""CPU time of a binding, and of writing, reading and repairing a long recording."""

import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import task_explore as te
from task_explore.bindings.codecs import command_bindings
from task_explore.bindings.messages import JOINT_STATE, message_class
from task_explore.bindings.tracking import StateTracker
from task_explore.bindings.transitions import (
    episode_transitions,
    transition_names,
    transition_values,
)
from task_explore.logs.recorded import read_episodes, standard_types
from task_explore.logs.recording import Recording
from task_explore.logs.repair import mcap_files, repair

# Bytes of the other messages of a step: Odometry, the command, `state` and `input`.
OTHERS = {"/odom": 724, "/command": 68, "/task_explore/state": 200, "/task_explore/input": 120}
TRANSITION = "/task_explore/transition"


def main(quick: bool = False) -> None:
    task = te.load_task("car")
    tracker, (command,) = StateTracker(task), command_bindings(task)
    (source,) = tracker.sources
    odometry = source.write(message_class(source.type)(), np.arange(6.0))
    sent, u = message_class(command.type)(), np.ones(2)
    for name, call in {
        "Odometry to a state": lambda: (tracker.update(0, odometry), tracker.state),
        "an input to a command": lambda: command.write(sent, u),
    }.items():
        seconds = min(timeit.repeat(call, timer=time.process_time, number=2000, repeat=5))
        print(f"{name}: {seconds / 2000 * 1e6:.1f} us")

    episodes = 100 if quick else 7200
    print(f"a recording of {episodes * task.horizon / 6000:.0f} minutes at 100 Hz, 5 topics:")
    with TemporaryDirectory() as scratch:
        bag = Path(scratch)
        print(f"  write and sync: {_record(bag, task, episodes):.1f} s")
        fullest = mcap_files(bag)[0]
        with fullest.open("r+b") as file:
            file.truncate(fullest.stat().st_size - 1)
        for name, job in (
            ("read the episodes, torn", read_episodes),
            ("repair a full file", repair),
        ):
            start = time.process_time()
            job(bag)
            print(f"  {name}: {time.process_time() - start:.1f} s")


def _record(bag: Path, task: te.Task, episodes: int) -> float:
    store, names, rng = standard_types(), transition_names(task), np.random.default_rng(1000)
    header = message_class(JOINT_STATE)().header
    seconds = 0.0
    with Recording(bag, task, {}) as recording:
        for topic in (*OTHERS, TRANSITION):
            recording.add_topic(topic, JOINT_STATE)
        for index in range(episodes):
            episode = te.Episode(*(rng.normal(size=(task.horizon, size)) for size in (6, 2, 6)))
            rows = [
                store.serialize_cdr(
                    store.types[JOINT_STATE](header, names, v, v[:0], v[:0]), JOINT_STATE
                )
                for v in map(transition_values, episode_transitions(index, episode))
            ]
            start = time.process_time()
            for row in rows:
                for topic, size in OTHERS.items():
                    recording.write(topic, bytes(size))
                recording.write(TRANSITION, row)
            recording.sync()
            seconds += time.process_time() - start
    return seconds


if __name__ == "__main__":
    main()

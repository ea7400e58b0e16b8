"""Before any node starts: check the options, and take the result folder and the namespace.

As an executable it does so for a launch file, and holds them until its standard input closes.
"""

import json
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, replace
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from task_explore.bindings.hardware import check_hardware
from task_explore.errors import TaskExploreError, UsageError, shorten
from task_explore.plants.world import load_world
from task_explore.runtime import saved
from task_explore.runtime.options import Options
from task_explore.runtime.run_folder import open_run
from task_explore.runtime.serving import Situation, is_endless
from task_explore.runtime.topics import SIMULATIONS
from task_explore.task.task import Task, load_task

_SIMULATION_ONLY = ("backend", "world", "real_time", "window", "noise_free")
_ROBOT_ONLY = ("dry_run", "use_sim_time")
_LEARNING_ONLY = ("episodes", "explorer", "estimator", "out", "resume", "prior", "target_excess")


@contextmanager
def prepared(options: Options) -> Iterator[Options]:
    """The options with every choice made, valid for as long as the block lasts."""
    task = checked_task(options)
    with ExitStack() as stack:
        options = replace(options, namespace=stack.enter_context(free_namespace(options)))
        yield (_check_saved if options.model else _open_folder)(task, options, stack)


def checked_task(options: Options) -> Task:
    """The task, if it and the options go together and ROS can carry its messages."""
    if not options.task:
        raise UsageError("give a task file, as in task:=my_robot.yaml")
    _refuse(options, _SIMULATION_ONLY if options.robot else (), "is for simulation, not a robot")
    _refuse(options, () if options.robot else _ROBOT_ONLY, "is for a robot, not a simulation")
    _refuse(options, _LEARNING_ONLY if options.model else (), "is for learning, not for `model`")
    _refuse(options, ("resume",) if options.dry_run else (), "is not for a dry run: use `prior`")
    if options.backend == "robot":
        raise UsageError("a robot is no backend: use robot.launch.py, or --robot")
    if options.episodes == 0:
        raise UsageError("episodes must be 1 or more: to explore no further, give `model`")
    if not 0 <= options.grace <= 60:
        raise UsageError(f"grace must be from 0 to 60 s, not {options.grace}")
    if max(options.seed, options.episodes) >= 2**63:
        raise UsageError("seed and episodes must be below 2^63, to fit a ROS parameter")
    task = load_task(options.task)
    if options.robot:
        check_hardware(task)
    if find_spec("rclpy") is None:
        raise UsageError(
            "the nodes need rclpy: source your ROS 2, or pip install '.[ros]' in a clone "
            "(docs/install.md). `task-explore run` needs no ROS"
        )
    from task_explore.nodes.message_types import check_types

    check_types(task, simulated=not options.robot)
    return task


def _refuse(options: Options, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(options, name) != getattr(Options, name):
            raise UsageError(f"the option `{name}` {reason}")


@contextmanager
def free_namespace(options: Options) -> Iterator[str]:
    """One that no other run on this machine and in this ROS domain has."""
    given = options.namespace.strip("/")
    if given and not re.fullmatch(r"[A-Za-z_]\w{0,60}(/[A-Za-z_]\w{0,60}){0,7}", given, re.ASCII):
        raise UsageError(f"the namespace '{shorten(given)}' must be letters, digits, _ and /")
    names: Iterator[str] = chain([SIMULATIONS], (f"{SIMULATIONS}_{n}" for n in count(2)))
    if options.robot or given:
        names = iter([f"/{given}" if options.robot else f"{SIMULATIONS}_{given}"])
    domain = os.environ.get("ROS_DOMAIN_ID") or "0"
    for name in names:
        # An abstract socket is a lock that the kernel frees, however its holder ends.
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(f"\0task_explore {domain} {name}"[:100])
            except OSError:
                continue
            yield name
            return
    raise UsageError(f"another run is using the namespace {name}: stop it, or give another")


def _check_saved(task: Task, options: Options, stack: ExitStack) -> Options:
    """The controller gets a copy of the model if its task was edited, with the policy to match."""
    if not options.robot:
        load_world(task, options.world or None, options.backend or None)
    name, text = options.model, saved.read_saved(options.model)
    if not saved.is_model_free(text) and saved.saved_task(text, name).source != task.source:
        text = saved.servable_model(text, name, task, redesign=True).to_json()
        copy = Path(stack.enter_context(TemporaryDirectory()), "model_for_edited_task.json")
        copy.write_text(text)
        options = replace(options, model=str(copy))
    saved.checked_candidate(text, name, Situation(task, is_endless(task, options)), options.robot)
    return options


def _open_folder(task: Task, options: Options, stack: ExitStack) -> Options:
    if options.dry_run:
        options = replace(options, out=stack.enter_context(TemporaryDirectory()))
    results = stack.enter_context(open_run("launch", task, options))
    settings = results.settings
    return replace(
        options, out=str(results.folder), explorer=settings.explorer or "", seed=settings.seed
    )


def main(prepare: Callable[[Options], AbstractContextManager[Options]] = prepared) -> None:
    """Answer a launch file with one line of JSON, then wait for it to end."""
    if len(sys.argv) != 2:
        sys.exit("error: the launch files run this executable: use one of them")
    try:
        with prepare(Options(**json.loads(sys.argv[1]))) as options:
            print(json.dumps(asdict(options)), flush=True)
            sys.stdin.read()
    except (TaskExploreError, OSError) as error:
        print(json.dumps({"error": str(error)}), flush=True)

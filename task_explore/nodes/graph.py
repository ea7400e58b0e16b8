"""The graph, described once: which nodes run, where, and with which parameters.

The launch files and `task-explore launch` both read this. It needs only the standard library.
"""

import json
import os
from dataclasses import asdict, replace
from typing import NamedTuple

from task_explore.runtime.options import Options
from task_explore.runtime.processes import PARENT_VARIABLE
from task_explore.runtime.topics import HOME

LEARNERS = ("estimator", "explorer")
SHUTDOWN_TIME = 120  # s for the last model and the report, before a node is killed


class Member(NamedTuple):
    """A node: the module `task_explore.nodes.<name>`, and the executable of that name."""

    name: str
    arguments: list[str]
    ends_run: bool  # the others are stopped when it ends


def members(options: Options, learners: tuple[str, ...] = LEARNERS) -> list[Member]:
    """The nodes for options that the run set-up has completed."""
    names = ["controller"] if options.robot else ["controller", "simulator"]
    if not options.model:
        names = [*learners, *names, *([] if options.dry_run else ["recorder"])]
    options = replace(options, nodes=" ".join(names))
    others = _arguments(replace(options, use_sim_time=False))  # /clock would only keep them busy
    # On a robot the supervisor outlives the others, to keep the safe command flowing.
    # It prints its log by itself.
    return [
        *(Member(name, others, ends_run=not options.robot) for name in names),
        Member("supervisor", [*_arguments(options), "--disable-stdout-logs"], ends_run=True),
    ]


def _arguments(options: Options) -> list[str]:
    arguments = ["-r", f"__ns:={options.namespace.rstrip('/')}/{HOME}"]
    for name, value in asdict(options).items():
        if value != getattr(Options, name):
            # Quoted, so that a path is not read as YAML; YAML wants a point in a float.
            exact = type(value) is float
            text = f"{value:.17e}" if exact else json.dumps(value, ensure_ascii=False)
            arguments += ["-p", f"{name}:={text}"]
    return arguments


def environment(options: Options) -> dict[str, str]:
    """What the nodes get on top of the launcher's environment."""
    variables = {PARENT_VARIABLE: str(os.getpid()), "PYTHONUNBUFFERED": "1"}
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        variables[name] = os.environ.get(name, "1")
    if not options.robot:
        variables |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ""}
        variables["ROS_DISCOVERY_SERVER"] = ""
        if os.environ.get("ROS_DISTRO") == "humble":
            variables["ROS_LOCALHOST_ONLY"] = "1"
    return variables

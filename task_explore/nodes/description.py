"""The graph as a launch description. `ros2` may run on a Python that lacks our dependencies."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction, Shutdown
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node

from task_explore.errors import UsageError
from task_explore.nodes.graph import LEARNERS, SHUTDOWN_TIME, environment, members
from task_explore.nodes.inclusion import (
    file_parameters,
    joined_namespace,
    own_values,
    remap_arguments,
)
from task_explore.runtime.options import DESCRIPTIONS, Options, parse_options

PACKAGE = "task_explore"
_LEARNING = ("episodes", "explorer", "estimator", "seed", "out", "resume", "prior", "target_excess")
_COMMON = ("task", *_LEARNING, "model", "namespace", "grace", "priority")
SIMULATION = (*_COMMON, "backend", "world", "real_time", "window", "keep_serving")
ROBOT = (*_COMMON, "dry_run", "use_sim_time")

PARAMS_FILE = "params_file"
_DESCRIPTIONS = DESCRIPTIONS | {PARAMS_FILE: "A ROS parameters file with any of these arguments."}

_setups: list[subprocess.Popen[str]] = []  # each holds its locks for as long as it is referenced


def describe(
    file: str,
    arguments: tuple[str, ...],
    tasks: dict[str, str] | None = None,
    robot: bool = False,
    learners: tuple[str, ...] = LEARNERS,
    setup: str = "run_setup",
) -> Any:
    """The description in the launch file `file`. `tasks` gives the default task by backend."""

    def nodes(context: Any) -> list[Any]:
        by_path = Path(file).resolve() in (Path(word).resolve() for word in sys.argv)
        included = not (by_path or {PACKAGE, Path(file).name} <= set(sys.argv))
        if not included:
            typed = dict.fromkeys(word.partition(":=")[0] for word in context.argv)
            own_values(typed, (*arguments, PARAMS_FILE), shared=False)
        options = _options(context.launch_configurations, arguments, included)
        task = options.task or (tasks or {}).get(options.backend, (tasks or {}).get("", ""))
        options = _prepared(replace(options, task=task, robot=robot), setup)
        remaps = remap_arguments(context.launch_configurations.pop("ros_remaps", ()), options)
        return [
            Node(
                package=PACKAGE,
                executable=member.name,
                exec_name=member.name,
                ros_arguments=[*member.arguments, *remaps],
                additional_env=environment(options),
                prefix="env --block-signal=INT",  # until the node has its handler
                output="screen",
                sigterm_timeout=str(SHUTDOWN_TIME),
                on_exit=_end_run if member.ends_run else None,
            )
            for member in members(options, learners)
        ]

    declared = [
        DeclareLaunchArgument(name, default_value="", description=_DESCRIPTIONS[name])
        for name in (*arguments, PARAMS_FILE)
    ]
    # The group keeps what `nodes` takes out of the context for the actions that follow it.
    return LaunchDescription([*declared, GroupAction([OpaqueFunction(function=nodes)])])


def _options(given: dict[str, Any], arguments: tuple[str, ...], included: bool) -> Options:
    """Arguments outrank `params_file`, and that outranks what a parent has set for every node.

    The parent's settings are taken out of `given`: launch_ros would pass them to the nodes, but
    not to the run's set-up.
    """
    pushed = given.pop("ros_namespace", None) or ""
    texts: dict[str, str] = {}
    named = own_values(given, arguments)
    namespace = joined_namespace(pushed, named.get("namespace", ""))
    for setting in given.pop("global_params", ()):
        if isinstance(setting, tuple):
            texts |= own_values(dict([setting]), arguments)
        else:
            texts |= file_parameters(setting, namespace, arguments)
    if path := given[PARAMS_FILE]:
        found = file_parameters(path, namespace, arguments)
        if not found and not included:  # a parent may have an argument of that name for itself
            raise UsageError(
                f"{path} sets no argument: begin with `task_explore: ros__parameters:`"
            )
        texts |= found
    texts |= named
    return parse_options(
        texts | {"namespace": joined_namespace(pushed, texts.get("namespace", ""))}
    )


def _prepared(options: Options, setup: str) -> Options:
    executable = Path(get_package_prefix(PACKAGE), "lib", PACKAGE, setup)
    process = subprocess.Popen(
        [executable, json.dumps(asdict(options))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    _setups.append(process)
    assert process.stdout is not None
    line = process.stdout.readline()
    if not line:
        raise UsageError(
            f"{executable} failed, as shown above. If a module is missing, build with "
            "`python -m colcon build` inside the virtual environment (docs/install.md)"
        )
    answer = json.loads(line)
    if "error" in answer:
        raise UsageError(answer["error"])
    return Options(**answer)


def _end_run(event: Any, context: Any) -> Any:
    if context.is_shutdown:
        return None
    if event.returncode:
        # An exception is the only way to a failing exit status from `ros2 launch`.
        raise RuntimeError(f"{event.process_name} failed, which ends the run")
    return Shutdown(reason="the run is over")

"""The graph as a launch description. `ros2` may run on a Python that lacks our dependencies."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node

from task_explore.errors import UsageError, not_one_of
from task_explore.nodes.graph import LEARNERS, SHUTDOWN_TIME, environment, members
from task_explore.runtime.options import DESCRIPTIONS, Options, parse_options

PACKAGE = "task_explore"
_LEARNING = ("episodes", "explorer", "estimator", "seed", "out", "resume", "prior", "target_excess")
_COMMON = ("task", *_LEARNING, "model", "namespace", "grace", "priority")
SIMULATION = (*_COMMON, "backend", "world", "real_time", "window", "keep_serving")
ROBOT = (*_COMMON, "dry_run", "use_sim_time")

_claims: list[subprocess.Popen[str]] = []  # each holds its locks for as long as it is referenced


def describe(
    file: str,
    arguments: tuple[str, ...],
    tasks: dict[str, str] | None = None,
    robot: bool = False,
    learners: tuple[str, ...] = LEARNERS,
    claim: tuple[str, ...] = ("claim",),
) -> Any:
    """The description in the launch file `file`. `tasks` gives the default task by backend."""

    def nodes(context: Any) -> list[Any]:
        if Path(file).name in (Path(word).name for word in sys.argv):
            _refuse_unknown(context.argv, arguments)
        options = parse_options({name: context.launch_configurations[name] for name in arguments})
        task = options.task or (tasks or {}).get(options.backend, (tasks or {}).get("", ""))
        options = _claimed(replace(options, task=task, robot=robot), claim)
        return [
            Node(
                package=PACKAGE,
                executable=member.name,
                exec_name=member.name,
                ros_arguments=member.arguments,
                additional_env=environment(options),
                prefix="env --block-signal=INT",  # until the node has its handler
                output="screen",
                sigterm_timeout=str(SHUTDOWN_TIME),
                on_exit=_end_run if member.ends_run else None,
            )
            for member in members(options, learners)
        ]

    declared = [
        DeclareLaunchArgument(name, default_value="", description=DESCRIPTIONS[name])
        for name in arguments
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])


def _refuse_unknown(words: list[str], arguments: tuple[str, ...]) -> None:
    """`ros2 launch` itself would take `dryrun:=true` in silence, and drive the robot."""
    for name in (word.partition(":=")[0] for word in words):
        if name not in arguments:
            raise UsageError(f"the argument {not_one_of(name, arguments)}")


def _claimed(options: Options, claim: tuple[str, ...]) -> Options:
    executable = Path(get_package_prefix(PACKAGE), "lib", PACKAGE, claim[0])
    process = subprocess.Popen(
        [executable, *claim[1:], json.dumps(asdict(options))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    _claims.append(process)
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

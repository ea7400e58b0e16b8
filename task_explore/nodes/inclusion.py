"""What a launch file takes from the one that includes it: namespace, remappings, parameters.

`ros2` may run on a Python that has none of our dependencies but PyYAML.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from task_explore.errors import UsageError, not_one_of, shorten
from task_explore.runtime.options import Options
from task_explore.runtime.topics import HOME, robot_topic

_VALUES = "ros__parameters"
_NODES = ("/supervisor", "/explorer", "/estimator", "/controller", "/recorder", "/simulator")
_RULE = re.compile(r"((?:\w+:(?!//))?(?:ros\w+://)?)(.*)")  # [node:][scheme://]name


def joined_namespace(pushed: str, given: str) -> str:
    """The argument `namespace` under a pushed one.

    A parent often pushes its own argument of that name, which an included file inherits too.
    """
    pushed, name = pushed.rstrip("/"), given.strip("/")
    if not name or f"/{name}/" in f"{pushed}/":
        return pushed
    return given if given.startswith("/") else f"{pushed}/{name}"


def remap_arguments(rules: Iterable[tuple[str, str]], options: Options) -> list[str]:
    """Rules as for a node in the robot's namespace; ours sit one level below it.

    A simulation confines both names, so that no rule leads it to a robot.
    """
    arguments = []
    for rule in rules:
        parts = [_RULE.findall(side)[0] for side in rule]
        if parts[0][1].startswith("__"):
            raise UsageError(
                f"the remapping of {parts[0][1]} would part the nodes: use `namespace`"
            )
        home = f"{options.namespace.rstrip('/')}/{HOME}"
        sides = [
            prefix + (name if name.startswith("~") else robot_topic(name, home, not options.robot))
            for prefix, name in parts
        ]
        arguments += ["-r", ":=".join(sides)]
    return arguments


def file_parameters(path: str, namespace: str, names: tuple[str, ...]) -> dict[str, str]:
    """The options that a ROS parameters file gives any of our nodes. Other nodes' are left alone.

    Headings may hold the robot's namespace or leave it out, and `task_explore` stands for all.
    """
    try:
        document = yaml.load(Path(path).expanduser().read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"cannot read the parameters file {path}: {error}") from None
    roots = ("", f"/{namespace.strip('/')}".rstrip("/"))
    ours = [f"{root}/{HOME}{node}" for root in roots for node in ("", *_NODES)]
    found: dict[str, str] = {}
    for heading, values in _sections(document):
        wildcards = {"**": r"(/\w+)*", "*": r"/\w+"}
        steps = [wildcards.get(step, f"/{re.escape(step)}") for step in heading.split("/") if step]
        if any(re.fullmatch("".join(steps), node) for node in ours):
            found |= own_values(values, names, f"{path}: ", shared=HOME not in heading)
    return found


def own_values(
    values: Mapping[str, Any], names: tuple[str, ...], where: str = "", shared: bool = True
) -> dict[str, str]:
    """The values of `names`. Among values `shared` with other nodes, only a near miss is refused.

    `dryrun: true`, taken in silence, would drive the robot.
    """
    folded = {name.replace("_", "") for name in names}
    for key, value in values.items():
        if key in names and isinstance(value, list | dict):
            raise UsageError(f"{where}{key} must be one value, not {shorten(value)}")
        if key not in names and (not shared or re.sub("[-_ ]", "", key.lower()) in folded):
            raise UsageError(f"{where}the argument {not_one_of(key, names)}")
    return {name: str(values[name]) for name in names if values.get(name, "") != ""}


def _sections(block: Any, heading: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for key, value in block.items() if isinstance(block, dict) else ():
        if key == _VALUES and isinstance(value, dict):
            yield heading, value
        elif HOME in heading and not isinstance(value, dict):
            raise UsageError(f"in a parameters file, put '{shorten(key)}' under {_VALUES}")
        elif heading.count("/") < 20:  # YAML's aliases can nest without end
            yield from _sections(value, f"{heading}/{key}")

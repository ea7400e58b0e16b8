"""The graph's options, stated once for launch arguments, node parameters and the command line.

Launch files import this with the system's Python, so it needs only the standard library.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from task_explore.errors import UsageError, not_one_of, shorten

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def _option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class Options:
    """An empty text, or a negative number, leaves the choice to the task or the resumed run."""

    task: str = _option("", "A built-in task's name, or the path of a task file.")
    episodes: int = _option(-1, "Exploration episodes in total, those of a resumed run included.")
    explorer: str = _option("", "How inputs are chosen while exploring.")
    estimator: str = _option("", "How the model is fitted.")
    seed: int = _option(-1, "Seed of the explorer, the estimator and the simulator.")
    out: str = _option("", "Folder for the results; by default the next free runs/TASK-N.")
    resume: bool = _option(False, "Carry on from the run in `out`.")
    prior: str = _option("", "A model.json whose knowledge the run starts from.")
    target_excess: float = _option(-1.0, "Stop exploring at this predicted excess cost.")
    model: str = _option("", "A saved model.json to serve, with no exploration.")
    namespace: str = _option("", "The robot's namespace, or a simulation's name in /sim_NAME.")

    backend: str = _option("", "The simulator: analytic, pybullet or gymnasium.")
    world: str = _option("", "A world file, or a model.json to simulate.")
    real_time: bool = _option(False, "Simulate on the wall clock, not in lock-step.")
    window: bool = _option(False, "Show PyBullet's window.")
    keep_serving: bool = _option(False, "Go on serving the learned policy until interrupted.")
    noise_free: bool = _option(False, "Simulate with no noise and no lost messages.")
    pooled: bool = _option(True, "Model-free learner: share transitions between steps.")

    robot: bool = _option(False, "Use the robot's own topics, not a simulator.")
    dry_run: bool = _option(False, "Send commands to dry_run/ topics only, and learn nothing.")
    use_sim_time: bool = _option(False, "Follow /clock, as with a robot in Gazebo.")
    grace: float = _option(0.5, "Seconds of a bad state or a late node after which a run stops.")
    keyboard: bool = _option(
        False, "Take start, pause and serve as typed words; any other line stops."
    )
    priority: bool = _option(True, "Give the control loop real-time priority, where allowed.")
    nodes: str = _option(
        "explorer estimator controller recorder", "The nodes that the supervisor watches."
    )

    @property
    def lockstep(self) -> bool:
        """Whether the simulator waits for each command."""
        return not (self.robot or self.real_time)


DESCRIPTIONS = {option.name: option.metadata["description"] for option in fields(Options)}


def parse_options(texts: Mapping[str, str]) -> Options:
    """Options from launch arguments. An empty one keeps its default."""
    values: dict[str, Any] = {}
    for name, text in texts.items():
        if name not in DESCRIPTIONS:
            raise UsageError(f"the argument {not_one_of(name, DESCRIPTIONS)}")
        if not text:
            continue
        kind = type(getattr(Options, name))
        try:
            values[name] = _TRUTH[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise UsageError(f"{name} must be {_KINDS[kind]}, not '{shorten(text)}'") from None
        if kind in (int, float) and not values[name] >= 0:
            raise UsageError(f"{name} must be from 0 up, not {shorten(text)}")
    return Options(**values)

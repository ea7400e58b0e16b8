"""Before the model-free graph starts: its checks, its folder, and a task without limits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from task_explore.errors import UsageError
from task_explore.nodes import run_setup
from task_explore.plants.world import load_world
from task_explore.runtime.options import Options
from task_explore.runtime.results import Results
from task_explore.trials.model_free import NO_ROBOT, Choices, task_settings, task_setup

LEARNERS = ("null_space",)
# The supervisor would enforce these, and clipped inputs make backups nonlinear.
_SAFEGUARDS = ("limits", "rate_limits", "fallback", "reset")


def choices_in(options: Options) -> Choices:
    episodes = {} if options.episodes < 0 else {"episodes": options.episodes}
    return {"seed": max(options.seed, 0)} | episodes | ({} if options.pooled else {"pooled": False})


@contextmanager
def prepared(options: Options) -> Iterator[Options]:
    """Options for a simulated, noise-free, lock-step graph, valid while the block lasts."""
    if options.robot:
        raise UsageError(NO_ROBOT)
    task, choices = run_setup.checked_task(options), choices_in(options)
    world = load_world(task, options.world or None)
    settings = task_setup(task, task_settings(world, choices), choices).settings
    with (
        run_setup.free_namespace(options) as namespace,
        Results.create(Path(options.out) if options.out else None, task.name, settings) as results,
        TemporaryDirectory() as scratch,
    ):
        unguarded = Path(scratch, "task.yaml")
        unguarded.write_text(
            yaml.serialize(_without_safeguards(yaml.compose(task.source, yaml.SafeLoader)))
        )
        yield replace(
            options,
            task=str(unguarded),
            world=world.origin,
            noise_free=True,
            seed=choices["seed"],
            namespace=namespace,
            out=str(results.folder),
        )


def _without_safeguards(block: Any) -> Any:
    """Of the task's own keys and those of its `robot` block. Values keep their spelling."""
    if isinstance(block, yaml.MappingNode):
        entries = {
            re.sub("[- ]", "_", key.value.strip().lower()): (key, value)
            for key, value in block.value
        }
        if "robot" in entries:
            _without_safeguards(entries["robot"][1])
        block.value = [entry for name, entry in entries.items() if name not in _SAFEGUARDS]
    return block


def main() -> None:
    run_setup.main(prepared)

"""The experiments of Wagenmaker, Shi and Jamieson (2023), and the two example systems.

`python -m benchmarks.paper` redraws the paper's three experiments at full size, into runs/paper;
run it again to resume. `main` prints smaller ones, which take minutes.
"""

import time
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from task_explore.cli.compare import command
from task_explore.estimation.estimator import ESTIMATORS
from task_explore.exploration.bound import lower_bound
from task_explore.exploration.explorers import EXPLORERS
from task_explore.files import SETTINGS
from task_explore.plants.world import load_world
from task_explore.task.task import load_task
from task_explore.trials.comparison import Plan
from task_explore.trials.scoring import Scorer

SYSTEMS = Path(__file__).parents[1] / "examples/systems"
FIRST_SEED = 1000
_BASE = Plan(estimators=["least_squares"], seed=FIRST_SEED)
PAPER = {
    "drone": replace(_BASE, trials=200, checkpoints=range(10, 51, 5)),
    "bumps": replace(_BASE, trials=100, checkpoints=[10, 25, 50, 110]),
    "car": replace(_BASE, trials=100, checkpoints=[50, 100, 200]),
}


def _compare(task: str, plan: Plan, out: Path, **options: object) -> None:
    choices = {
        key: [str(item) for item in value] if isinstance(value, tuple) else value
        for key, value in asdict(plan).items()
    }
    command(task, out, resume=(out / SETTINGS).exists(), **choices, **options)


def redraw(
    out: Path = Path("runs/paper"),
    share: Annotated[float, typer.Option(min=0, max=1, help="Of the paper's trials.")] = 1.0,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
) -> None:
    """200 trials of each explorer on the drone, and 100 each on the bumps and the car."""
    for name, plan in PAPER.items():
        trials = max(round(share * plan.trials), 1)
        _compare(name, replace(plan, trials=trials), out / name, scheduler=scheduler)


def main(quick: bool = False) -> None:
    """The bound's speed, each explorer with each estimator on the drone, and the examples."""
    drone = load_task("drone")
    truth = Scorer(drone, load_world(drone)).reference
    lower_bound(truth)  # compiles
    start = time.process_time()
    bound = lower_bound(truth)
    print(f"drone bound: {bound.value:.1f} / episodes, in {time.process_time() - start:.3f} s")

    with TemporaryDirectory() as scratch:
        everything = Plan(EXPLORERS, ESTIMATORS, [12, 50], 2 if quick else 40, FIRST_SEED)
        _compare("drone", everything, Path(scratch, "drone"))
        examples = Plan(["task_driven", "random"], checkpoints=[20], seed=FIRST_SEED)
        for name in ("boat", "arm"):
            plan = replace(examples, trials=1 if quick else 10)
            world = str(SYSTEMS / f"{name}_world.yaml")
            _compare(str(SYSTEMS / f"{name}.yaml"), plan, Path(scratch, name), world=world)


if __name__ == "__main__":
    typer.run(redraw)

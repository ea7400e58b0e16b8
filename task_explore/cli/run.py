"""`task-explore run`: learn a task against a simulator, with no ROS."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from task_explore.errors import UsageError
from task_explore.runtime.options import DESCRIPTIONS, Options

TaskName = Annotated[
    str,
    Argument(help="A task file, or a built-in task: pendulum, cartpole, drone, car and others."),
]
Out = Annotated[Path | None, Option(help="The folder for the results.", show_default="runs/TASK-N")]
Episodes = Annotated[
    int | None,
    Option(
        min=1,
        help="Exploration episodes in total, those of a resumed run included.",
        show_default="50, or up to 1000 with --target-excess",
    ),
]
ExplorerName = Annotated[
    str | None,
    Option(
        help="task_driven, dynamic_oed, d_optimal, uniform, random or greedy.",
        show_default="task_driven",
    ),
]
EstimatorName = Annotated[str | None, Option(help="sparse or least_squares.")]
Seed = Annotated[
    int | None, Option(min=0, help="For the learner and the simulator.", show_default="0")
]
WorldName = Annotated[
    str | None,
    Option(help="What to simulate: a world file, a model.json, a built-in task, or gym:ID."),
]
Backend = Annotated[
    str | None, Option(help="analytic, pybullet or gymnasium.", show_default="the world's")
]
Resume = Annotated[bool, Option("--resume", help="Carry on from the run in --out.")]
Prior = Annotated[Path | None, Option(help="A model.json whose knowledge the run starts from.")]
Target = Annotated[float | None, Option(min=0, help="Stop at this predicted excess cost.")]
Window = Annotated[bool, Option("--window", help="Watch a PyBullet vehicle, in real time.")]


def graph_options(given: dict[str, Any]) -> Options:
    """Those of a command's arguments that are `Options`, and were given."""
    plain = {key: str(value) if isinstance(value, Path) else value for key, value in given.items()}
    known: dict[str, Any] = {key: plain[key] for key in DESCRIPTIONS if plain.get(key) is not None}
    return Options(**known)


def command(
    task: TaskName,
    out: Out = None,
    episodes: Episodes = None,
    explorer: ExplorerName = None,
    estimator: EstimatorName = None,
    seed: Seed = None,
    world: WorldName = None,
    backend: Backend = None,
    resume: Resume = False,
    prior: Prior = None,
    target_excess: Target = None,
    window: Window = False,
    score: Annotated[
        bool, Option("--score", help="Measure the true excess cost even where that takes seconds.")
    ] = False,
    robot: Annotated[bool, Option("--robot", hidden=True)] = False,
) -> None:
    """Learn a task against a simulator, with no ROS.

    Writes model.json, summary.json and report.html. Ctrl-C keeps every finished episode.
    """
    options = graph_options(locals())
    from task_explore.reports.run import print_summary, progress, write_results
    from task_explore.reports.terminal import STARTING, Display
    from task_explore.runtime.run_folder import open_run
    from task_explore.task.task import load_task
    from task_explore.trials.session import ScoredRun, simulate_run

    if robot or backend == "robot":
        raise UsageError("`run` only simulates: for hardware, use `task-explore launch --robot`")
    loaded = load_task(task)
    with open_run("run", loaded, options) as results:
        run = ScoredRun(results.folder, loaded, score)
        with closing(Display(loaded.name, run.settings.episodes)) as display:
            display.show(0, STARTING)
            summary, failure = simulate_run(
                run, window, lambda point: display.show(*progress(point)), write_results
            )
    print_summary(summary, results.folder)
    if isinstance(failure, KeyboardInterrupt):
        raise typer.Exit(130)
    if failure:
        raise failure

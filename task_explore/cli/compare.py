"""`task-explore compare`: many seeded trials of several explorers, as a table and plots."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from task_explore.cli.run import TaskName, WorldName
from task_explore.errors import UsageError, shorten


def command(
    task: TaskName,
    out: Annotated[
        Path | None, Option(help="The folder for the results.", show_default="runs/TASK-compare-N")
    ] = None,
    explorers: Annotated[
        list[str] | None,
        Option(
            "--explorers",
            "--explorer",
            metavar="NAMES",
            help="Names with commas between, or `all`.",
            show_default="task_driven,dynamic_oed,uniform,random",
        ),
    ] = None,
    estimators: Annotated[
        list[str] | None,
        Option(
            "--estimators", "--estimator", metavar="NAMES", help="sparse, least_squares, or `all`."
        ),
    ] = None,
    trials: Annotated[
        int | None, Option(help="For each explorer and estimator.", show_default="20")
    ] = None,
    episodes: Annotated[
        int | None, Option(help="In each trial, warm-up counted.", show_default="50")
    ] = None,
    checkpoints: Annotated[
        list[str] | None,
        Option(
            metavar="N,N",
            help="The episodes at which to score, such as 10,25,50.",
            show_default="four",
        ),
    ] = None,
    seed: Annotated[int | None, Option(help="Of the first trial.", show_default="0")] = None,
    world: WorldName = None,
    workers: Annotated[
        int | None, Option(min=1, max=1024, help="Processes.", show_default="one for each core")
    ] = None,
    scheduler: Annotated[
        str | None, Option(help="Run on the Dask cluster at this address, tcp://HOST:PORT.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Carry on from the comparison in --out.")
    ] = False,
) -> None:
    """Compare explorers over many simulated trials.

    Writes report.html, comparison.png and CSV files. Ctrl-C keeps every finished trial.
    """
    from task_explore.estimation.estimator import ESTIMATORS
    from task_explore.exploration.explorers import EXPLORERS
    from task_explore.reports.comparison import write_comparison
    from task_explore.reports.terminal import Display
    from task_explore.task.task import load_task
    from task_explore.trials.compare import compare, open_comparison
    from task_explore.trials.comparison import Comparison

    if workers and scheduler:
        raise UsageError("--workers counts local processes: leave it out with --scheduler")
    loaded = load_task(task)
    choices = {
        "explorers": _names(explorers, EXPLORERS),
        "estimators": _names(estimators, ESTIMATORS),
        "checkpoints": _checkpoints(checkpoints, episodes),
        "trials": trials,
        "seed": seed,
    }
    latest = None

    def show(comparison: Comparison) -> None:
        nonlocal latest
        latest = comparison
        display.show(len(comparison.finished), "trials")

    with open_comparison(loaded, world, out, resume, **choices) as (folder, simulated, plan):
        try:
            with closing(Display(loaded.name, len(plan.jobs))) as display:
                display.show(0, "trials; finding the reference policy")
                where: dict[str, Any] = {"workers": workers, "scheduler": scheduler}
                compare(loaded, simulated, plan, folder=folder, show=show, **where)
        except KeyboardInterrupt:
            raise typer.Exit(130) from None
        finally:
            if latest and latest.finished:
                write_comparison(folder, latest)


def _words(given: list[str] | None) -> list[str]:
    return " ".join(given or []).replace(",", " ").split()


def _names(given: list[str] | None, every: tuple[str, ...]) -> list[str] | None:
    names = _words(given)
    return list(every) if names == ["all"] else names if given else None


def _checkpoints(given: list[str] | None, episodes: int | None) -> list[int] | None:
    if not given:
        early = [max((episodes or 0) * tenths // 10, 1) for tenths in (2, 4, 7)]
        return None if episodes is None else [*early, episodes]
    try:
        points = [int(word) for word in _words(given)]
    except ValueError:
        text = shorten(",".join(given))
        raise UsageError(f"--checkpoints is '{text}': give whole numbers, as in 10,25,50") from None
    if episodes is not None and max(points, default=0) > episodes:
        raise UsageError(f"the checkpoint {max(points)} is past --episodes {episodes}: change one")
    return points if episodes is None else [*points, episodes]

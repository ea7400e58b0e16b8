"""`task-explore launch`: the node graph, with rclpy alone."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from task_explore.cli import run
from task_explore.runtime.options import DESCRIPTIONS, Options


def command(
    task: run.TaskName,
    out: run.Out = None,
    episodes: run.Episodes = None,
    explorer: run.ExplorerName = None,
    estimator: run.EstimatorName = None,
    seed: run.Seed = None,
    world: run.WorldName = None,
    backend: run.Backend = None,
    resume: run.Resume = False,
    prior: run.Prior = None,
    target_excess: run.Target = None,
    window: run.Window = False,
    real_time: Annotated[bool, Option("--real-time", help=DESCRIPTIONS["real_time"])] = False,
    keep_serving: Annotated[
        bool, Option("--keep-serving", help=DESCRIPTIONS["keep_serving"])
    ] = False,
    model: Annotated[Path | None, Option(help=DESCRIPTIONS["model"])] = None,
    namespace: Annotated[str | None, Option(help=DESCRIPTIONS["namespace"])] = None,
    robot: Annotated[bool, Option("--robot", help=DESCRIPTIONS["robot"])] = False,
    dry_run: Annotated[bool, Option("--dry-run", help=DESCRIPTIONS["dry_run"])] = False,
    use_sim_time: Annotated[
        bool, Option("--use-sim-time", help=DESCRIPTIONS["use_sim_time"])
    ] = False,
    grace: Annotated[float, Option(min=0, max=60, help=DESCRIPTIONS["grace"])] = Options.grace,
    priority: Annotated[bool, Option(help=DESCRIPTIONS["priority"])] = True,
) -> None:
    """Learn and serve a task through the ROS 2 nodes, in simulation or with --robot.

    Writes model.json, summary.json, report.html and bag/. A robot gets no command until you type
    start or call the start service. Ctrl-C stops every node and keeps every finished episode.
    """
    given = run.graph_options(locals() | {"keyboard": robot and sys.stdin.isatty()})
    from task_explore.nodes.launcher import launch
    from task_explore.nodes.run_setup import prepared

    with prepared(given) as options:
        status = launch(options)
    raise typer.Exit(status)

"""`task-explore null-space`: the model-free learner, on a deterministic simulator."""

import warnings
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from task_explore.cli.run import graph_options
from task_explore.errors import UsageError

_NO_CHOICES = ("problem", "out", "launch", "robot")


def command(
    problem: Annotated[
        str,
        typer.Argument(
            help="A linear task (a built-in name or a task file), deep_sea, or gym:ID for a "
            "Gymnasium environment with discrete observations and actions.",
            show_default=False,
        ),
    ],
    out: Annotated[Path | None, Option(help="Results folder; by default runs/NAME-N.")] = None,
    episodes: Annotated[
        int | None, Option(min=1, help="By default, until nothing is left to learn.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seed of the learner and the simulator.")] = 0,
    pooled: Annotated[
        bool | None,
        Option(
            "--pooled/--per-step",
            help="Share transitions between steps: the default for tasks whose cost has no t.",
            show_default=False,
        ),
    ] = None,
    guided: Annotated[
        bool | None,
        Option(
            "--guided/--unguided",
            help="Turn the noise towards untried actions: the default with the practical schedule.",
            show_default=False,
        ),
    ] = None,
    world: Annotated[Path | None, Option(help="Tasks: a world file or a model.json.")] = None,
    keep_noise: Annotated[
        bool, Option("--keep-noise", help="Tasks: leave the world's noise on.")
    ] = False,
    horizon: Annotated[
        int | None, Option(min=1, help="Steps an episode: deep_sea's size (10), or for gym:ID.")
    ] = None,
    features: Annotated[
        str | None, Option(help="deep_sea: one_hot (default), rotated or ill_conditioned.")
    ] = None,
    slip: Annotated[
        float | None, Option(min=0, max=1, help="deep_sea: the chance of a random action.")
    ] = None,
    reward_noise: Annotated[
        float | None, Option(min=0, help="deep_sea: the rewards' standard deviation.")
    ] = None,
    known_rewards: Annotated[
        bool, Option("--known-rewards", help="deep_sea: give the learner the mean rewards.")
    ] = False,
    schedule: Annotated[str | None, Option(help="practical (default) or theorem.")] = None,
    oracle: Annotated[
        str | None, Option(help="least_squares (default), exact or random_walk.")
    ] = None,
    reward_bound: Annotated[
        float | None, Option(help="On rewards, for another schedule or oracle; by default 1.")
    ] = None,
    launch: Annotated[
        bool, Option("--launch", help="Tasks: learn and then serve through the ROS 2 nodes.")
    ] = False,
    robot: Annotated[bool, Option("--robot", hidden=True)] = False,
) -> None:
    """Learn a policy with no model, on a deterministic simulator. Never drives a robot.

    Writes policy.json, summary.json and report.html. Exits with 1 if there is no policy to trust.
    """
    given = locals() | {"keep_noise": keep_noise or None, "known_rewards": known_rewards or None}
    choices = {k: v for k, v in given.items() if k not in _NO_CHOICES and v is not None}
    from task_explore.trials.model_free import NO_ROBOT

    if robot:
        raise UsageError(NO_ROBOT)
    raise typer.Exit((_through_nodes if launch else _in_process)(problem, choices, out))


def _in_process(problem: str, choices: dict[str, Any], out: Path | None) -> int:
    from task_explore.null_space.diagnosis import AssumptionWarning
    from task_explore.null_space.training import play_episode
    from task_explore.reports.null_space import progress, write_results
    from task_explore.reports.terminal import Display
    from task_explore.runtime.results import Results
    from task_explore.trials.model_free import set_up
    from task_explore.trials.session import deferred_interrupt

    warnings.simplefilter("ignore", AssumptionWarning)  # The closing lines say it.
    setup, environment = set_up(problem, choices)
    training = setup.training
    with Results.create(out, setup.name, setup.settings) as results, deferred_interrupt() as stop:
        with closing(Display(setup.name, choices.get("episodes"))) as display:
            while not (training.finished or stop.is_set()):
                training.record(play_episode(training.player, environment))
                display.show(*progress(training))
        outcome = training.conclude()
        write_results(results.folder, setup, outcome)
    return 130 if stop.is_set() else int(outcome.policy is None)


def _through_nodes(task: str, choices: dict[str, Any], out: Path | None) -> int:
    from task_explore.nodes.launcher import launch
    from task_explore.nodes.null_space_setup import LEARNERS, prepared
    from task_explore.trials.model_free import refuse_all_but

    refuse_all_but(choices, ("seed", "episodes", "pooled", "world"), "--launch")
    with prepared(graph_options(choices | {"task": task, "out": out})) as options:
        return launch(options, LEARNERS)

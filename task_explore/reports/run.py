"""What `run` and `launch` leave at the end: the model, the summary and the report."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from task_explore.analysis.summary import error_table
from task_explore.errors import shorten
from task_explore.files import REPORT
from task_explore.model import Model
from task_explore.records import Episode
from task_explore.reports import wording
from task_explore.reports.model import add_model
from task_explore.reports.page import Page, as_text
from task_explore.reports.plots import COLOURS, GREY, RED
from task_explore.reports.terminal import say
from task_explore.reports.verdict import add_verdict
from task_explore.runtime.history import Point, Status
from task_explore.runtime.results import save_summary
from task_explore.runtime.run_folder import RunFolder
from task_explore.trials.summary import summarise

_SHOWN_EPISODES = 6
_SHOWN_STATES, _SHOWN_INPUTS = 24, 8
_LONGEST_WORLD = 20_000  # characters; a fitted model as the world is longer, and unreadable


def write_results(run: RunFolder, model: Model, status: Status) -> dict[str, Any]:
    """Write the three files, the most valuable first, and return the summary."""
    run.add_model(model, last=True)
    summary = summarise(run, model, status)
    save_summary(run.folder, summary)
    _page(run, model, summary).save(run.folder / REPORT)
    return summary


def progress(point: Point) -> tuple[int, str]:
    """What the terminal shows after an episode."""
    return point.episodes, f"predicted excess cost {as_text(point.predicted_excess, 3)}"


def print_summary(summary: dict[str, Any], folder: Path) -> None:
    """The closing lines."""
    how = ", ".join(str(summary[key]) for key in ("explorer", "estimator", "backend"))
    say(f"{summary['task']}: {summary['status']} ({how}, seed {summary['seed']})", style="bold")
    figures = wording.figures(summary) | wording.effort(summary)
    say(*(f"  {label:{max(map(len, figures))}}  {text}" for label, text in figures.items()))
    say(wording.verdict(summary), style="bold")
    say(*summary["doubts"], *summary["remarks"], *wording.doubts(summary), style="yellow")
    say(wording.outlook(summary), f"Model, summary and report: {folder / REPORT}")


def _page(run: RunFolder, model: Model, summary: dict[str, Any]) -> Page:
    task, settings = run.task, run.settings
    where = "on the robot" if settings.backend == "robot" else f"simulated ({settings.backend})"
    page = Page(
        task.name,
        f"{settings.explorer} explorer · {settings.estimator} estimator · seed {settings.seed} · "
        f"{where}",
    )
    add_verdict(page, summary)
    page.facts(wording.figures(summary))
    for doubt in wording.doubts(summary):
        page.note(doubt, "warning")
    if outlook := wording.outlook(summary):
        page.note(outlook, "good" if summary["status"] == "target reached" else "plain")

    if run.episodes:
        page.section(
            "Learning",
            "Excess cost is how much more an episode costs under the learned policy than under "
            "the best policy of its class. The prediction needs only the data.",
        )
        caption = (
            "The design value is the excess cost that plain least squares would leave on these "
            "data. Energy is the sum of ((input - trim) / scale)² over an episode."
        )
        with page.plot(caption, 2) as (curve, energy):
            draw_curve(curve, [*run.curve.values()], settings.target_excess)
            _draw_energy(energy, run)
        page.table(["In all", ""], wording.effort(summary).items())
        _add_trajectories(page, run)
    if changes := summary["changes"]:
        page.section("Changes in service", "The model below is the one from before them.")
        rows = [
            (each["date"], f"{each['time']:.1f}", each["text"], "yes" * each["new_model"])
            for each in changes
        ]
        page.table(["When", "Seconds served", "What", "New model"], rows)
    if summary["validation"]:
        page.section("Predictions", wording.HELD_OUT)
        page.table(*error_table(summary["validation"]))
    add_model(page, model)

    page.section("Files")
    page.listing("Task file", task.source)
    if settings.world and len(settings.world) < _LONGEST_WORLD:
        page.listing("World file, which the learner never saw", settings.world)
    return page


def draw_curve(axes: Axes, curve: list[Point], target: float | None) -> None:
    """Excess cost against episodes."""
    points = np.array(curve, dtype=float).reshape(-1, len(Point._fields))
    points[~(np.isfinite(points) & (points > 0) & (points < 1e30))] = np.nan
    episodes, predicted, design, true = points.T
    marker = "o" if len(points) < 15 else ""
    for values, label, style in (
        (predicted, "predicted", {"color": COLOURS[0], "linewidth": 2.0, "zorder": 3}),
        (true, "true", {"color": COLOURS[1]}),
        (design, "design value", {"color": GREY, "linestyle": "--"}),
    ):
        if (shown := np.isfinite(values * episodes)).any():
            axes.semilogy(
                episodes[shown], values[shown], label=label, marker=marker, markersize=3, **style
            )
    if target:
        axes.axhline(target, color=COLOURS[2], linewidth=1, label="target")
    axes.set(title="Excess cost", xlabel="episodes")
    if len(points) >= 10 and axes.lines:
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    if axes.lines:
        axes.legend(loc="best")


def _draw_energy(axes: Axes, run: RunFolder) -> None:
    edges, below = np.arange(len(run.efforts) + 1) + 0.5, np.zeros(len(run.efforts))
    kinds = (("exploring", COLOURS[0]), ("fallback", COLOURS[4]), ("reset", GREY))
    for energy, (label, colour) in zip(np.transpose(run.efforts), kinds, strict=False):
        if energy.any():
            style: dict[str, Any] = {"fill": True, "color": colour, "alpha": 0.55, "linewidth": 0}
            axes.stairs(below + energy, edges, baseline=below, label=label, **style)
            below = below + energy
    axes.axhline(run.task.budget, color=RED, linewidth=1, linestyle="--", label="budget")
    axes.set(title="Energy", xlabel="episode", ylim=(0, 1.25 * max(run.task.budget, below.max())))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(loc="upper right", ncols=4, columnspacing=1.0)


def _add_trajectories(page: Page, run: RunFolder) -> None:
    task = run.task
    names = task.states[:_SHOWN_STATES] + task.inputs[:_SHOWN_INPUTS]
    page.section("Trajectories")
    caption = "Against time in seconds. Blue: the last exploration episode. Grey: earlier ones."
    if run.served:
        caption += " Orange: the learned policy."
    if any(name in task.limits for name in names):
        caption += " Red: limits."
    if len(names) < len(task.states + task.inputs):
        caption += f" Only the first {_SHOWN_STATES} states and {_SHOWN_INPUTS} inputs are drawn."
    columns = len(names) if len(names) <= 4 else 3 if len(names) in (5, 6, 9) else 4
    with page.plot(caption, len(names), columns, height=1.7 if len(names) > 4 else 2.6) as panels:
        for axes, name in zip(panels, names, strict=True):
            _draw_signal(axes, run, name)


def _draw_signal(axes: Axes, run: RunFolder, name: str) -> None:
    """One state or input over time: some exploration episodes, and the served one."""
    task = run.task

    def draw(episode: Episode, colour: str, width: float, alpha: float = 1.0) -> None:
        first = int(np.argmax(np.isfinite(episode.states).any(axis=1)))
        if name in task.inputs:
            values = episode.inputs[first:, task.inputs.index(name)]
        else:
            following = np.vstack([episode.states[first + 1 :], episode.next_states[-1:]])
            following = np.where(np.isnan(following), episode.next_states[first:], following)
            values = np.vstack([episode.states[first], following])[:, task.states.index(name)]
        times = task.dt * np.arange(len(values))
        axes.plot(times, values, color=colour, linewidth=width, alpha=alpha)

    last = len(run.episodes) - 1
    for index in np.unique(np.linspace(0, last, _SHOWN_EPISODES).astype(int))[:-1]:
        draw(run.episodes[index], GREY, 0.8, 0.5)
    draw(run.episodes[last], COLOURS[0], 1.5)
    if run.served:
        draw(run.served, COLOURS[1], 1.5)
    for bound in filter(np.isfinite, task.limits.get(name, ())):
        axes.axhline(bound, color=RED, linewidth=0.9, linestyle="--")
    axes.set(title=shorten(name, 24) + (" (input)" if name in task.inputs else ""), xmargin=0)
    axes.locator_params(nbins=4)

"""A comparison's files: summary.json, two CSV files, a picture and the report."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from task_explore.errors import shorten
from task_explore.exploration.explorers import EXPLORERS
from task_explore.files import REPORT, write_atomically
from task_explore.reports.page import Page, as_text
from task_explore.reports.plots import COLOURS
from task_explore.reports.terminal import say, say_table
from task_explore.reports.wording import count
from task_explore.runtime.results import save_summary
from task_explore.trials.comparison import Comparison, Job, Mark, Plan, Row

HEADER = "Explorer", "Estimator", "Trials", "Mean", "Std. error", "Median", "Worst", "Design value"


def table(comparison: Comparison, episodes: int) -> list[Sequence[object]]:
    """The cells under `HEADER` at one checkpoint."""
    return [(*row[:2], *row[3:8], row.design_value) for row in comparison.rows(episodes)]


def bound_text(comparison: Comparison, episodes: int) -> str:
    """The bound in a sentence, with its kind."""
    bound, value = comparison.bound, as_text(comparison.bound.after(episodes))
    doubt = "" if bound.certified else "; a better one may exist"
    text = f"{bound.label.capitalize()} for least squares: a design value of {value}{doubt}."
    if "sparse" in comparison.plan.estimators:
        text += " With sparse, judge by the excess: it can beat the design value and the bound."
    return text


def doubts(comparison: Comparison) -> list[str]:
    """What the reader must know before trusting the table."""
    found = []
    if not comparison.complete:
        done, planned = len(comparison.finished), len(comparison.plan.jobs)
        found.append(f"Only {done:,} of {planned:,} trials have finished: add --resume to go on.")
    for row in comparison.rows(comparison.plan.checkpoints[-1]):
        who = f"{row.explorer} with {row.estimator}"
        if row.failed:
            found.append(
                f"{who}: {count(row.failed, 'trial')} ended early, or the policy diverged."
            )
        if row.steps_outside_limits:
            found.append(f"{who}: outside `limits` at {count(row.steps_outside_limits, 'step')}.")
    if failure := next((one.failure for one in comparison.outcomes if one.failure), None):
        found.append(f"The first trial to end early: {shorten(failure, 500)}")
    if comparison.scorer.truth is None:
        found.append(
            "No matrix A describes this world exactly. The design value and the bound rest on a "
            "long run's model, and a policy can beat the reference, which is a negative excess."
        )
    return found


def write_comparison(folder: Path, comparison: Comparison) -> None:
    """Write every file from the trials finished so far, and print the last checkpoint's table."""
    task, world, bound = comparison.scorer.task, comparison.scorer.world, comparison.bound
    rows, plan, last = comparison.rows(), comparison.plan, comparison.plan.checkpoints[-1]
    trials = (
        (task.name, *outcome.job, *mark, outcome.failure)
        for outcome in comparison.outcomes
        for mark in outcome.marks
    )
    _write_csv(folder / "trials.csv", ("task", *Job._fields, *Mark._fields, "failure"), trials)
    _write_csv(
        folder / "summary.csv",
        ("task", *Row._fields, "bound_kind"),
        ((task.name, *row, bound.label) for row in rows),
    )
    summary = {
        "task": task.name,
        "command": "compare",
        "status": "finished" if comparison.complete else "interrupted",
        "backend": world.backend,
        "episodes": last,
        **asdict(plan),
        "best_cost": comparison.scorer.best_cost,
        "bound": {"value": bound.value, "certified": bound.certified},
        "notes": doubts(comparison),
        "rows": [row._asdict() for row in rows],
    }
    save_summary(folder, summary)
    _page(folder, comparison).save(folder / REPORT)
    say(f"{task.name}: excess cost after {count(last, 'episode')}")
    say_table(HEADER, [[as_text(cell, 3) for cell in row] for row in table(comparison, last)], 2)
    say(bound_text(comparison, last), *doubts(comparison))
    say(f"Report, plots and CSV files: {folder / REPORT}")


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = StringIO()
    csv.writer(text).writerows([header, *(map(_inert, row) for row in rows)])
    write_atomically(path, text.getvalue().encode(errors="replace"))


def _inert(cell: object) -> object:
    """A spreadsheet must not run a user's text as a formula, whichever separator it assumes."""
    if not isinstance(cell, str):
        return "" if cell != cell else cell
    cell = " ".join(cell.replace(";", ",").split())
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _page(folder: Path, comparison: Comparison) -> Page:
    plan, scorer, bound = comparison.plan, comparison.scorer, comparison.bound
    last = plan.checkpoints[-1]
    seeds = f"seeds {plan.seed} to {plan.seed + plan.trials - 1}"
    page = Page(f"{scorer.task.name}: explorers compared", f"{scorer.world.backend} world, {seeds}")
    page.facts(
        {
            "Trials of each": plan.trials,
            "Episodes, warm-up counted": last,
            "Cost of the reference policy": scorer.best_cost,
            bound.label.capitalize(): bound.after(last),
        }
    )
    for doubt in doubts(comparison):
        page.note(doubt, "warning")

    page.section(
        f"Excess cost after {count(last, 'episode')}",
        "What an episode under the learned policy truly costs above the reference's. The design "
        "value is the excess that least squares is expected to leave on the data collected: it "
        "judges the explorer alone, and varies far less between trials.",
    )
    page.table(HEADER, table(comparison, last))
    page.text(bound_text(comparison, last))

    pairs = list(dict.fromkeys(row[:2] for row in comparison.rows()))
    with page.plot("Each dot is one trial.", height=0.8 + 0.3 * len(pairs)) as axes:
        _draw_trials(comparison, pairs, *axes)

    page.section("Learning curves")
    caption = "Means over the trials. Bands are one standard error."
    with page.plot(caption, 2, height=4.0, png=folder / "comparison.png") as axes:
        _draw_curves(comparison, pairs, *axes)

    if len(plan.checkpoints) > 1:
        page.section("Earlier checkpoints")
        earlier = [(n, *cells) for n in plan.checkpoints[:-1] for cells in table(comparison, n)]
        page.table(("Episodes", *HEADER), earlier)
    page.section("What was simulated")
    page.listing("Task file", scorer.task.source)
    page.listing("World", shorten(scorer.world.source, 100_000))
    return page


def _look(plan: Plan, explorer: str, estimator: str) -> dict[str, Any]:
    """An explorer has the same colour in every comparison."""
    first = estimator == plan.estimators[0]
    return {
        "label": f"{explorer}, {estimator}" if len(plan.estimators) > 1 else explorer,
        "color": COLOURS[EXPLORERS.index(explorer)],
        "linestyle": "-" if first else "--",
        "marker": "o" if first else "s",
        "markersize": 3,
    }


def _draw_trials(comparison: Comparison, pairs: list[tuple[str, str]], axes: Axes) -> None:
    for place, pair in enumerate(pairs):
        finals = [marks[-1].excess for marks in comparison.marks(*pair)]
        heights = place + np.linspace(-0.3, 0.3, len(finals) + 2)[1:-1]
        axes.plot(finals, heights, alpha=0.6, **_look(comparison.plan, *pair))[0].set_linestyle("")
    axes.set_yticks(range(len(pairs)), [str(line.get_label()) for line in axes.lines])
    axes.set(xlabel="excess cost", xscale=_scale(axes, 0), ylim=(len(pairs) - 0.5, -0.5))


def _draw_curves(
    comparison: Comparison, pairs: list[tuple[str, str]], excess: Axes, design: Axes
) -> None:
    plan, bound, rows = comparison.plan, comparison.bound, comparison.rows()
    for pair in pairs:
        look = _look(plan, *pair)
        columns = [(r.mean, r.standard_error, r.design_value) for r in rows if r[:2] == pair]
        mean, error, value = np.array(columns).T
        excess.plot(plan.checkpoints, mean, **look)
        design.plot(plan.checkpoints, value, **look)
        low = np.where(mean > 0, np.maximum(mean - error, mean / 10), mean - error)  # for log axes
        excess.fill_between(
            plan.checkpoints, low, mean + error, color=look["color"], alpha=0.15, lw=0
        )
    label = f"{bound.label}\nfor least squares"
    episodes = np.linspace(0.95 * plan.checkpoints[0], 1.02 * plan.checkpoints[-1])
    for axes, title in ((excess, "Mean excess cost"), (design, "Design value")):
        axes.plot(episodes, bound.value / episodes, ":", color="black", label=label)
        axes.locator_params(axis="x", integer=True)
        axes.set(title=title, xlabel="episodes", yscale=_scale(axes, 1))
    design.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _scale(axes: Axes, axis: int) -> str:
    """Logarithmic, unless that would hide a value."""
    values = np.concatenate([np.asarray(line.get_xydata())[:, axis] for line in axes.lines])
    values = values[np.isfinite(values)]
    return "log" if len(values) and values.min() > 0 else "linear"

"""The results of `fit`: the model, its summary, the next experiment and the report."""

from pathlib import Path
from typing import Any

import numpy as np

from task_explore.analysis.experiment import Experiment, as_csv
from task_explore.analysis.fitting import Fit
from task_explore.analysis.summary import error_table, response_text
from task_explore.errors import shorten
from task_explore.estimation.validation import predicted, run_lengths
from task_explore.files import REPORT, write_atomically
from task_explore.reports.model import add_model
from task_explore.reports.page import Page
from task_explore.reports.plots import COLOURS, GREY
from task_explore.reports.verdict import add_verdict
from task_explore.reports.wording import HELD_OUT

EXPERIMENT = "next_experiment"
_PLOTTED_SIGNALS = 6
_PLOTTED_STEPS = 1500
_PLOTTED_AHEAD = 50


def write_report(
    folder: Path, result: Fit, summary: dict[str, Any], experiment: Experiment
) -> None:
    """Write report.html, and the next experiment as a table and a picture."""
    model, task = result.model, result.model.task
    write_atomically(folder / f"{EXPERIMENT}.csv", as_csv(model, experiment))
    page = Page(f"{task.name}: fitted to logs", shorten(", ".join(summary["logs"]), 400))
    add_verdict(page, summary)
    page.facts(
        {
            "Steps fitted": summary["transitions"],
            "Delay (s)": summary["delay_seconds"],
            "Expected cost": summary["expected_cost"],
            "Predicted excess cost": summary["predicted_excess"],
        }
    )
    for text in map(response_text, summary["responses"]):
        page.text(text)
    _add_cleaning(page, summary)
    _add_validation(page, result, summary)
    _add_residuals(page, result)
    add_model(page, model)
    _add_experiment(page, result, experiment, folder)
    page.section("The task")
    page.listing(task.origin, task.source)
    page.save(folder / REPORT)


def _add_cleaning(page: Page, summary: dict[str, Any]) -> None:
    found = summary["cleaning"]
    page.section("What was dropped or shifted", "" if found else "Nothing: the logs were clean.")
    if found:
        rows = [
            [Path(each["log"]).name, each["kind"].replace("_", " "), each["amount"], each["text"]]
            for each in found
        ]
        first = 0 if len(summary["logs"]) > 1 else 1
        page.table(["log", "kind", "count", "what"][first:], [row[first:] for row in rows])


def _add_validation(page: Page, result: Fit, summary: dict[str, Any]) -> None:
    how = "many steps ahead" if summary["refined"] else "one step ahead"
    page.section("Predictions", f"{HELD_OUT} The fit minimises the error {how}.")
    page.table(*error_table(summary["validation"]))
    if summary["validation_on_other_logs"]:
        page.text("The same for the final model, on the logs given as --validate:")
        page.table(*error_table(summary["validation_on_other_logs"]))

    task, steps, dynamics = result.checks.data.task, result.checks.data, result.model.full.dynamics
    usable = steps.whole(dynamics.delay)
    shown = _liveliest(steps.states[:, task.learned_rows], usable)
    rows, modelled = np.arange(len(usable))[shown], np.full_like(steps.states, np.nan)
    begins = ~np.roll(usable, 1)[rows] | ((rows - rows[0]) % _PLOTTED_AHEAD == 0)
    starts, ahead = rows[begins & usable[rows]], np.arange(_PLOTTED_AHEAD)[:, None]
    apart = np.diff(starts, append=rows[-1] + 1)
    alive = ahead < np.minimum(run_lengths(usable)[starts], apart - 1)
    path = predicted(steps, dynamics, starts, _PLOTTED_AHEAD)
    modelled[(starts + ahead)[alive]] = path.states[1:][alive]
    times = task.dt * np.arange(len(rows))
    states = list(zip(task.learned_states, task.learned_rows, strict=True))[:_PLOTTED_SIGNALS]
    caption = (
        "The liveliest stretch after cleaning (grey), and the final model run from its inputs "
        f"alone, started afresh every {_PLOTTED_AHEAD} steps. Time in seconds."
    )
    with page.plot(caption, len(states) + 1, columns=1, height=1.5) as (*panels, last):
        for axes, (name, row) in zip(panels, states, strict=True):
            axes.plot(times, steps.next_states[shown, row], color=GREY, linewidth=0.8)
            axes.set(title=shorten(name), ylim=axes.get_ylim(), xlim=(0, len(times) * task.dt))
            axes.plot(times, modelled[shown, row], color=COLOURS[0], linewidth=1.3)
        scaled = (steps.inputs[shown] - task.trim_input) / task.input_scale
        lines = last.plot(times, scaled[:, :_PLOTTED_SIGNALS], linewidth=1)
        last.legend(lines, [shorten(name, 24) for name in task.inputs], ncols=6, loc="upper right")
        last.set(title="inputs, less trim, over scale", xlim=(0, len(times) * task.dt))


def _liveliest(states: np.ndarray, usable: np.ndarray) -> slice:
    if not usable.any():
        return slice(0, _PLOTTED_STEPS)
    sizes = np.abs(states - np.median(states[usable], axis=0)) / (
        states[usable].std(axis=0) + 1e-300
    )
    total = np.r_[0, np.cumsum(np.where(usable, 1 + sizes.mean(axis=1), 0))]
    start = (
        int((total[_PLOTTED_STEPS:] - total[:-_PLOTTED_STEPS]).argmax())
        if len(total) > _PLOTTED_STEPS
        else 0
    )
    return slice(start, start + _PLOTTED_STEPS)


def _add_residuals(page: Page, result: Fit) -> None:
    residuals = result.checks.residuals
    page.section(
        "Residuals",
        "What the model misses one step ahead should be noise: like neither its own past nor any "
        "term outside the features. Where it is not, the intervals on A also count how much the "
        "fit varies between stretches of the logs.",
    )
    page.table(
        ["state", "size (rms)", "likeness to its past", "closest term", "likeness to it", "noise"],
        ([r.state, r.deviation, r.memory, r.suspect, r.correlation, r.is_noise] for r in residuals),
    )
    with page.plot(
        "Autocorrelation against the lag in steps. Noise stays in the band.", height=2.2
    ) as (axes,):
        shown, threshold = residuals[:_PLOTTED_SIGNALS], residuals[0].threshold
        axes.axhspan(-threshold, threshold, color=GREY, alpha=0.2, linewidth=0)
        lags = np.arange(len(shown[0].autocorrelation)) + 1
        lines = axes.plot(lags, np.transpose([each.autocorrelation for each in shown]), ".-")
        axes.legend(lines, [shorten(each.state, 24) for each in shown], ncols=6)
        axes.set(ylim=(-1, 1), xticks=lags)


def _add_experiment(page: Page, result: Fit, experiment: Experiment, folder: Path) -> None:
    task = result.model.task
    page.section(
        "The next experiment",
        f"The episode that would teach this task the most, within its budget; {EXPERIMENT}.csv has "
        "the inputs. They come with no feedback, and keep to the limits only as far as the model "
        "is right. A live run with --prior model.json explores with feedback, and is safer.",
    )
    inputs, states = task.inputs[:_PLOTTED_SIGNALS], task.states[:_PLOTTED_SIGNALS]
    caption = "Inputs (orange) and predicted states (blue) against seconds from the task's start."
    png = folder / f"{EXPERIMENT}.png"
    with page.plot(caption, len(inputs) + len(states), 4, height=1.7, png=png) as panels:
        for axes, name, values in zip(panels, inputs, experiment.inputs.T, strict=False):
            axes.step(experiment.times, values, where="post", color=COLOURS[1])
            axes.set_title(shorten(name, 28))
        for axes, name, values in zip(
            panels[len(inputs) :], states, experiment.states.T, strict=False
        ):
            axes.plot(experiment.times, values)
            axes.set_title(shorten(name, 28))

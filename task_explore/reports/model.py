"""The sections of a report that need a model alone: what matters, A, and the policy."""

import math
import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from task_explore.errors import shorten
from task_explore.model import Model
from task_explore.records import Array
from task_explore.reports.page import Cell, Page, as_text
from task_explore.reports.plots import COLOURS, GREY
from task_explore.reports.wording import count
from task_explore.task.task import Task

_PLOTTED = 14  # entries; the table has them all
_WIDEST = 16  # features: with more, the table of A is turned on its side
_NINETY_PERCENT = 1.645  # standard errors
_AMONG_MANY = 3.0  # the same, for a term that a search has picked


def add_model(page: Page, model: Model) -> None:
    """Add the entries that matter to the task, the whole of A, and the policy."""
    _add_importance(page, model)
    _add_matrix(page, model)
    _add_policy(page, model)


def _add_importance(page: Page, model: Model) -> None:
    page.section(
        "What matters to the task",
        "An entry of A matters when the controller is sensitive to it and it is still uncertain. "
        "Exploration spends its budget on these.",
    )
    shown = min(_PLOTTED, model.matrix.size)
    caption = (
        f"The {shown} entries that matter most, of {model.matrix.size}; “a ← b” is the weight of "
        "feature b in the next value of a. The right scale is linear near 0 and logarithmic "
        "beyond, and a state's weight on itself is drawn less 1."
    )
    with page.plot(caption, 2, height=0.9 + 0.21 * shown) as (share, value):
        draw_entries(share, value, model)


def draw_entries(share: Axes, value: Axes, model: Model) -> None:
    """The entries that matter most: each one's share, and beside it its estimate."""
    shares = np.nan_to_num(model.importance)
    order = np.argsort(-shares, axis=None, kind="stable")[:_PLOTTED]
    rows, columns = np.unravel_index(order, shares.shape)
    labels = [
        f"{shorten(model.learned_states[row], 20)} ← {shorten(model.feature_names[column], 28)}"
        for row, column in zip(rows, columns, strict=True)
    ]
    change = (model.matrix - model.task.identity)[rows, columns]
    reach = _NINETY_PERCENT * model.standard_errors[rows, columns]
    places = np.arange(len(order))
    bars = share.barh(places, 100 * shares[rows, columns], color=COLOURS[1], height=0.65)
    share.bar_label(bars, fmt="%.0f%%", padding=3, fontsize=8)
    share.set_yticks(places, labels)
    share.set(title="Share of the predicted excess cost", xticks=[], xmargin=0.1)
    value.axvline(0, color=GREY, linewidth=0.8)
    value.errorbar(change, places, xerr=reach, fmt="o", markersize=4, capsize=3)
    value.set(title="Estimate, with its 90% interval")
    _spread_out(value, change, reach)
    value.yaxis.tick_right()
    entries = zip(model.matrix[rows, columns], reach, strict=True)
    value.set_yticks(places, [" ± ".join(rounded(*entry)) for entry in entries])
    share.grid(False)
    for axes in (share, value):
        axes.set_ylim(len(order) - 0.4, -0.6)


def _spread_out(axes: Axes, values: Array, reach: Array) -> None:
    """On one linear scale, the largest entry would hide every other's error bar."""
    largest = (np.abs(values) + reach).max() or 1.0
    linear = 10 ** np.ceil(np.log10(max(np.median(reach), 1e-3 * largest)))
    axes.set_xscale("symlog", linthresh=linear, linscale=1.5)
    decades = 10.0 ** np.arange(
        np.log10(linear), np.log10(largest) + 0.5, 2 if largest > 20 * linear else 1
    )
    low, high = axes.get_xlim()
    if len(decades):
        axes.set_xticks([tick for tick in (*-decades, 0, *decades) if low <= tick <= high])


def _add_matrix(page: Page, model: Model) -> None:
    page.section(
        "The model",
        "next state = A · features + noise. Each entry of A stands over its standard error. "
        "Orange entries matter to the task; grey ones cannot be told from zero.",
    )
    shares = np.nan_to_num(model.importance)
    tints = shares / (shares.max() or 1.0)
    errors, rows = model.standard_errors, model.task.learned_rows
    noise = np.sqrt(np.diag(model.dynamics.noise)[rows])
    table: list[list[Any]] = [["next", *model.feature_names, "noise (std)"]]
    for i, name in enumerate(model.learned_states):
        table.append([name, *map(_entry, model.matrix[i], errors[i], tints[i]), float(noise[i])])
    if len(model.feature_names) > _WIDEST:
        table = [list(column) for column in zip(*table, strict=True)]
    page.table(table[0], table[1:])
    page.listing("As equations, without the grey entries", equations(model))
    if model.memory:
        page.listing("With its memory, as the policy uses it", equations(model.full))
    if line := features_line(model):
        page.listing("These features were found. To fix them, paste this into the task file", line)
    late = f"{count(model.delay, 'step')} ({model.delay * model.task.dt:g} s) after"
    page.text(f"Inputs act {late if model.delay else 'in the step in which'} they are sent.")


def equations(model: Model) -> str:
    """Each learned state's next value, in the terms that the data tell from zero."""
    lines = []
    for name, row, errors in zip(
        model.learned_states, model.matrix, model.standard_errors, strict=True
    ):
        terms = [
            rounded(value, error)[0] + _factor(feature)
            for feature, value, error in zip(model.feature_names, row, errors, strict=True)
            if abs(value) > _NINETY_PERCENT * error
        ]
        lines.append(f"{name}: {' + '.join(terms).replace('+ -', '- ') or 0}")
    return "\n".join(lines)


def features_line(model: Model) -> str | None:
    """For a task file: the automatic features that the data show. None if there are none to write.

    A file's features cannot reach into the past, as those found with a memory may.
    """
    task, matrix = model.full.task, model.full.matrix
    if not task.lifted(0).automatic:
        return None
    needed = np.where(task.feature_map.affine, _NINETY_PERCENT, _AMONG_MANY)
    shown = (np.abs(matrix) > needed * model.full.standard_errors).any(axis=0)
    shown |= ~np.isnan(task.known_matrix).all(axis=0) | ~np.isnan(task.nominal_matrix).all(axis=0)
    present = task.feature_lags == 0
    if (shown & ~present & ~task.feature_map.affine).any() or not (shown & present).any():
        return None
    return f"features: [{', '.join(task.features[j] for j in np.flatnonzero(shown & present))}]"


def _factor(feature: str) -> str:
    if feature == "1":
        return ""
    outside = feature
    while (shorter := re.sub(r"\([^()]*\)", "", outside)) != outside:
        outside = shorter
    return f"*({feature})" if "+" in outside or "-" in outside else f"*{feature}"


def _entry(value: float, error: float, tint: float) -> Cell:
    shown, uncertainty = rounded(value, error)
    return Cell(shown, f"± {uncertainty}", tint, abs(value) <= _NINETY_PERCENT * error)


def rounded(value: float, error: float) -> tuple[str, str]:
    """A value to the digits that its error leaves it, and the error to two."""
    if error > 0:
        value = round(float(value), 1 - math.floor(math.log10(error)))
    return as_text(value, 6), as_text(error, 2)


def add_gain(page: Page, task: Task, title: str, gain: Array) -> None:
    """A table of K in u = K (x, 1). What rounding leaves of a zero would only distract."""
    shown = np.where(np.abs(gain) > 1e-9 * np.abs(gain).max(), gain, 0.0)
    rows = [[name, *row] for name, row in zip(task.inputs, shown, strict=True)]
    page.table([title, *task.states, "1"], rows)


def _add_policy(page: Page, model: Model) -> None:
    page.section("The policy")
    task, described = model.task, model.policy().describe()
    if described["kind"] == "lqr":
        page.text(
            "input = gain · (states, 1). This is the stationary gain, which can run for ever; the "
            "gains for each step of an episode are in the model."
        )
        add_gain(page, model.full.task, "input", np.array(described["stationary_gain"]))
    elif described["kind"] == "mpc":
        page.text(
            f"Model-predictive control, which plans {described['look_ahead'] * task.dt:.3g} s "
            "ahead on this model at every step."
        )
    else:
        for name, law in described["inputs"].items():
            page.text(f"{name} = {law}")
        page.table(
            ["parameter", "best for the model", "starting value"],
            (
                [name, value, task.parameters[name].start]
                for name, value in described["parameters"].items()
            ),
        )

"""A log against its task's `known` equations, and the change of sign, unit or frame that mends it.

The search is greedy. Each round tries the usual mistakes on the signals of the equations that
fail, and keeps the one after which most equations hold.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from task_explore.bindings.agreement import Agreement, agreement
from task_explore.bindings.remedies import (
    UNIT_FACTORS,
    bound_fields,
    changed_lines,
    factor_text,
    operand,
    turned,
)
from task_explore.bindings.twists import Finding
from task_explore.logs.tally import Tally
from task_explore.records import Array
from task_explore.task.task import Task

MINOR = 0.1  # of the largest movement: a heading that is a few degrees off leaks as much sideways
_MOST_FAILING = 12  # equations whose pairs are tried

Values = dict[str, Array]


class Repair(NamedTuple):
    """Another reading of some signals."""

    cause: str
    templates: dict[str, str]  # each one's new value, of the old ones as {0}, {1}, ...
    values: Values
    frame: str = ""  # that a pair is turned into


def check_consistency(
    task: Task, times: Array, values: Values, conflicts: Sequence[Finding], bag: bool, tally: Tally
) -> None:
    """Tally each contradiction. `values` are the signals that the log has, at the task's steps.

    `conflicts` are those within its messages. The equations say better which signal is wrong.
    """
    equations, mended = _Equations(task, times), False
    results = equations.results(values)
    while failing := {name: each for name, each in results.items() if each.is_gross}:
        tried = (
            (r, equations.results(values | r.values)) for r in equations.repairs(values, failing)
        )
        repair, after = max(tried, key=lambda pair: _holding(pair[1]), default=(None, results))
        if repair is None or _holding(after) <= _holding(results):
            break
        cured = [name for name in failing if name in after and after[name].holds]
        name = next(iter(cured or failing))
        scale = failing[name].scale
        text = (
            f"{_symptom(name, failing[name])}, as if {repair.cause}: {_remedy(task, repair, bag)}"
        )
        if scale and cured and not {*cured} & {*repair.values}:
            text += f", or else scale {', '.join(cured)} by {factor_text(scale)}"
        if others := [f"known.{each}" for each in cured[1:]]:
            text += f". That also mends {', '.join(others)}"
        tally.add("contradiction", 1, text, scale)
        values, results, mended = values | repair.values, after, True
    for finding in () if mended else conflicts:
        text = f"on {finding.subject}, {finding.text}: {finding.remedy}"
        tally.add("disagreement" if "disagrees" in text else "contradiction", 1, text)
    for name, result in () if conflicts and not mended else failing.items():
        # What an input did is not known yet: it may come late, or saturate.
        if result.scale or not {*equations.uses[name]} & {*task.inputs}:
            text = (
                f"{_symptom(name, result)}: check that equation, and the signs, units and frames "
                f"of {', '.join(equations.uses[name]) or name}"
            )
            tally.add("contradiction" if result.scale else "disagreement", 1, text, result.scale)


class _Equations:
    """The `known` equations, as rates."""

    def __init__(self, task: Task, times: Array) -> None:
        self._task, self._times = task, times
        self._names = np.array([*task.states, *task.inputs])
        self.uses: dict[str, list[str]] = {
            name: [each for each in self._names[used].tolist() if each != name]
            for name, used in zip(task.known_states, task.known_next.uses, strict=True)
        }

    def results(self, values: Values) -> dict[str, Agreement]:
        """How each equation holds, if the log has its signals and they move enough to tell."""
        task, found = self._task, {}
        table = np.column_stack([values.get(name, 0 * self._times) for name in self._names])
        with np.errstate(all="ignore"):
            following = task.known_next(*np.hsplit(table, [len(task.states)]))
        for column, (name, used) in enumerate(self.uses.items()):
            if {name, *used} <= values.keys():
                own = values[name][:, None]
                if result := agreement(self._times, own, (following[:, [column]] - own) / task.dt):
                    found[name] = result
        sizes = [
            each.size for name, each in found.items() if each.holds and name not in task.angles
        ]
        least = MINOR * max(sizes, default=0.0)
        return {
            name: each
            for name, each in found.items()
            if each.holds or each.size > least or name in task.angles or (each.scale or 0) < 0
        }

    def repairs(self, values: Values, failing: dict[str, Agreement]) -> Iterator[Repair]:
        """The usual mistakes, the likeliest first."""
        names, angles = [*failing][:_MOST_FAILING], [a for a in self._task.angles if a in values]
        for name in names:
            if scale := failing[name].scale:
                alike = [n for n in names if abs((failing[n].scale or 0) / scale - 1) < 0.1]
                rates = [used for used in self.uses[name] if used not in angles]
                groups = [[used] for used in rates] + [rates] * (len(rates) > 1)
                options = [*((group, 1 / scale) for group in groups), (alike, scale)]
                is_pose_unit = factor_text(abs(scale)) in UNIT_FACTORS
                for group, factor in options[::-1] if is_pose_unit else options:
                    yield _scaled(values, group, factor)
        for angle in angles:
            yield from (_scaled(values, [angle], factor) for factor in (-1, math.pi / 180))
            for text, sign, turn in (
                ("{0} + pi/2", 1, 1),
                ("{0} - pi/2", 1, -1),
                ("pi/2 - {0}", -1, 1),
            ):
                new = {angle: sign * values[angle] + turn * math.pi / 2}
                yield Repair(f"{angle} were counted from another axis", {angle: text}, new)
        for first, second in combinations(names, 2):
            pair = [*self.uses[first], *self.uses[second]]
            if len({*pair}) == len(pair) == 2:
                yield from _reframed(values, *pair, angles=angles)
            yield from _reframed(values, first, second, angles=())


def _scaled(values: Values, names: list[str], factor: float) -> Repair:
    text, listed = factor_text(factor), " and ".join(names)
    cause = "the wrong sign" if text == "-1" else "another unit or scale"
    templates = {name: f"{text} * {{{index}}}" for index, name in enumerate(names)}
    return Repair(f"{listed} had {cause}", templates, {n: factor * values[n] for n in names})


def _reframed(values: Values, *pair: str, angles: Collection[str]) -> Iterator[Repair]:
    """A vector in the plane with its axes swapped, turned by a right angle, or by a heading."""
    (a, b), cause = pair, f"{' and '.join(pair)} were in another frame"
    x, y = values[a], values[b]
    yield Repair(cause, {a: "{1}", b: "{0}"}, {a: y, b: x})
    yield Repair(cause, {a: "-{1}", b: "{0}"}, {a: -y, b: x})
    yield Repair(cause, {a: "{1}", b: "-{0}"}, {a: y, b: -x})
    for angle in angles:
        for frame, way, (less, more) in ("world", 1, "-+"), ("body", -1, "+-"):
            new = (x + 1j * y) * np.exp(1j * way * values[angle])
            templates = {
                a: f"{{0}}*cos({angle}) {less} {{1}}*sin({angle})",
                b: f"{{1}}*cos({angle}) {more} {{0}}*sin({angle})",
            }
            yield Repair(cause, templates, {a: new.real, b: new.imag}, frame)


def _holding(results: dict[str, Agreement]) -> int:
    return sum(each.holds for each in results.values())


def _symptom(name: str, result: Agreement) -> str:
    if result.scale:
        return f"known.{name} gives {result.scale:.3g} times the logged change of {name}"
    return f"known.{name} misses the logged change of {name} by {result.error:.0%}"


def _remedy(task: Task, repair: Repair, bag: bool) -> str:
    names = [*repair.templates]
    signals = {name: each.average for name, each in task.log.signals.items()} if task.log else {}
    old = bound_fields(task) if bag else signals

    def lines(operands: list[str]) -> dict[str, str]:
        return {name: text.format(*operands) for name, text in repair.templates.items()}

    if old.keys() >= {*names}:
        new = lines([operand(old[name]) for name in names])
        if bag and repair.frame:
            new = {name: turned(old[name], repair.frame) for name in names}
        return changed_lines(task, old, new)
    if bag:
        return f"make the robot block read {', '.join(map(' as '.join, lines(names).items()))}"
    # Signals are computed in order, so a pair that is mixed needs copies.
    is_mixed = any(f"{{{i}}}" not in text for i, text in enumerate(repair.templates.values()))
    copies = {f"logged_{name}": name for name in names if is_mixed or repair.frame}
    added = ", ".join(map(": ".join, (copies | lines([*copies] or names)).items()))
    return f"add `signals: {{{added}}}` to the task's log block"

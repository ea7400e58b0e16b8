"""The library of terms for one data set: their values, their attributes and their neighbours."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import minimize

from task_explore.estimation.data import Mask, Rows
from task_explore.estimation.discovery import factors
from task_explore.estimation.discovery.factors import ALIKE, KINDS, SERIES, Factor, Signal
from task_explore.estimation.linear import or_else, unexplained
from task_explore.estimation.priors import expected_sizes
from task_explore.records import Array, is_number
from task_explore.task.formulas import Formulas
from task_explore.task.task import Task

Term = tuple[int, ...]  # a product of the library's factors, each of another signal; sorted

MOST_FACTORS = 4
_PROBES, _STRETCH = 400, 1.5

# A term's log prior variance is a weighted sum of its attributes. The weights' means and standard
# deviations, for terms and changes of state whose root mean square is 1:
_GENERAL = {
    "any": (0.0, 3.0),
    "nonlinear": (-1.0, 4.0),
    "order": (-1.5, 1.0),
    "rarity": (-1.0, 0.3),
    "lag": (-1.0, 1.0),
    "input bends": (-2.0, 1.5),  # forces add up, so most robots are affine in their inputs
}
_PRESENCE, _ORDER = 3.0, 1.0  # deviations of the weights of each signal, and of its order


class Library:
    """Columns are over the rows of the data, then over `probes`: where the model may be used.

    The task's own features are the `given` columns, `features @ centring`. Every column is scaled
    to a size of about 1, so nothing that follows depends on units.

    `midway` takes angles half a step ahead, as the midpoint rule does. A mechanism that moves
    between its samples then needs far fewer terms.
    """

    def __init__(self, task: Task, rows: Rows, midway: bool = False) -> None:
        self.task, self.count = task, len(rows.steps)
        points = np.hstack([rows.states, rows.inputs])
        points = np.vstack([points, _probes(task, points)])
        formulas, self.signals = _signals(task, rows, midway)
        self._values = dict(zip(self.signals, formulas(points).T, strict=True))

        prior = [*_GENERAL.values(), *[(0.0, _PRESENCE), (0.0, _ORDER)] * len(self.signals)]
        self.weight_means, self.weight_deviations = np.array(prior).T
        self.factors: list[Factor] = []
        self._numbers: dict[Factor, int] = {}
        # Row 0 pads short terms.
        self._columns = np.ones((64, len(points)))
        self._attributes, self._sizes = np.zeros((64, len(prior))), np.ones(64)
        self.factors.append(Factor(self.signals[0], "power", 0.0, 0) if self.signals else None)  # type: ignore[arg-type]
        self._set_given(formulas, points)

        self.series = self.numbers(f for s in self.signals for f in factors.series(s, 3))
        self.shapes = self.numbers(f for s in self.signals for f in factors.shapes(s))
        self._first = [n for n in self.series if self.factors[n].order == 1]

    def _set_given(self, signals: Formulas, points: Array) -> None:
        task, phi = self.task, self.task.feature_map
        features = phi.at(points)
        features = np.where(is_number(features), features, 0.0)
        self.centring = np.eye(len(phi))
        self.given_attributes = np.zeros((len(phi), len(self.weight_means)))
        self.given_attributes[:, 0] = 1.0
        self.given_attributes[:, 4] = np.maximum(task.feature_lags - 1, 0)
        constant = np.flatnonzero(~phi.uses.any(axis=1))[:1]
        for index, (signal, place) in enumerate(
            zip(self.signals, phi.places(signals), strict=True)
        ):
            if place is not None:
                self.given_attributes[place, [2, 6 + 2 * index, 7 + 2 * index]] = 1.0
                self.centring[constant, place] = -signal.centre / features[0, constant]
        sizes = np.sqrt(np.mean((features[: self.count] @ self.centring) ** 2, axis=0))
        self.centring /= or_else(sizes, expected_sizes(task).features)
        self.given = features @ self.centring

    def numbers(self, some: Iterable[Factor]) -> list[int]:
        """The factors' places in the library. New ones are added."""
        return [self._numbers.get(factor) or self._add(factor) for factor in some]

    def _add(self, factor: Factor) -> int:
        self._numbers[factor] = number = len(self.factors)
        self.factors.append(factor)
        if number == len(self._sizes):
            self._columns = np.concatenate([self._columns] * 2)
            self._attributes = np.concatenate([self._attributes] * 2)
            self._sizes = np.concatenate([self._sizes] * 2)
        column = factor(self._values[factor.signal])
        if factor.kind in SERIES[1:]:
            size = np.sqrt(0.5)  # over a whole turn, however little of one the data show
        else:
            size = max(np.sqrt(np.mean(column[: self.count] ** 2)), 0.1 * np.abs(column).max())
            size = np.sqrt(np.mean(column[: self.count] ** 2)) if factor.kind == "power" else size
        self._sizes[number] = size = size or 1.0
        self._columns[number] = column / size
        own = 6 + 2 * self.signals.index(factor.signal)
        self._attributes[number] = 0.0
        places = [2, 3, own, own + 1]
        self._attributes[number, places] = factor.order, KINDS[factor.kind].rarity, 1, factor.order
        self._attributes[number, 5] = factor.order * factor.signal.is_input
        return number

    def _padded(self, terms: Sequence[Term]) -> np.ndarray:
        table = [term + (0,) * (MOST_FACTORS - len(term)) for term in terms]
        return np.array(table, dtype=np.intp).reshape(-1, MOST_FACTORS)

    def columns(self, terms: Sequence[Term]) -> Array:
        """(rows and probes, terms)."""
        numbers = self._padded(terms)
        values = self._columns[numbers[:, 0]]
        for following in numbers.T[1:]:
            longer = np.flatnonzero(following)
            values[longer] *= self._columns[following[longer]]
        return values.T

    def sizes(self, terms: Sequence[Term]) -> Array:
        """By which the terms were divided to make their columns."""
        return self._sizes[self._padded(terms)].prod(axis=1)

    def attributes(self, terms: Sequence[Term]) -> Array:
        """(terms, attributes)."""
        table = self._attributes[self._padded(terms)].sum(axis=1)
        table[:, 0], table[:, 1] = 1.0, (table[:, 2] > 1) | (table[:, 3] > 0)
        table[:, 5] = np.maximum(table[:, 5] - 1, 0)
        return table

    def in_series(self, terms: Sequence[Term]) -> Mask:
        """Which terms are products of powers and harmonics alone."""
        return np.asarray(self._attributes[self._padded(terms), 3].sum(axis=1) == 0)

    def text(self, term: Term) -> str:
        ordered = sorted(
            (self.factors[number] for number in term),
            key=lambda f: (f.kind != "power", f.kind in SERIES, self.signals.index(f.signal)),
        )
        return "*".join(factor.text for factor in ordered)

    def times(self, term: Term, number: int) -> Term:
        """`term` with this factor, in place of any that it has of the same signal."""
        signal = self.factors[number].signal
        kept = [other for other in term if self.factors[other].signal is not signal]
        return tuple(sorted([*kept[: MOST_FACTORS - 1], number]))

    def candidates(self, parents: Sequence[Term], residual: Array) -> list[Term]:
        """Single factors, simple pairs, and what differs from one of `parents` by a factor.

        Local shapes lie across each signal's range, and where `residual` is largest.
        """
        worst, local = np.argsort(-np.abs(residual), kind="stable")[:2], []
        for signal, values in self._values.items():
            local += self.numbers(
                factors.local_shapes(signal, np.r_[signal.across(6), values[worst]])
            )
        found = [(number,) for number in self.series + self.shapes + local]
        found += [self.times((first,), second) for first, second in combinations(self._first, 2)]
        for rank, parent in enumerate(parents):
            others = self.series + self.shapes * (rank < 4) + local * (rank < 2)
            for factor in (self.factors[number] for number in parent):
                others += self.numbers(factors.series(factor.signal, int(factor.order) + 1))
            found += [self.times(parent, number) for number in others]
            found += combinations(parent, max(len(parent) - 1, 1))
        return [term for term in dict.fromkeys(found) if not self.is_linear(term)]

    def tame_terms(self) -> list[Term]:
        """Shapes of one present signal, and products of two that level off beyond the data.

        No power runs wild among them. The likeliest come first.
        """
        singles, firsts = [], []
        for signal in (each for each in self.signals if not each.name.startswith("past(")):
            local = factors.local_shapes(signal, signal.across(5))
            singles += [factor for factor in local if factor.kind in ("above", "below")]
            singles += factors.series(signal, 2) if signal.is_angle else factors.shapes(signal)
            firsts += factors.series(signal, 1) if signal.is_angle else [factors.bounded(signal)]
        terms: list[Term] = [(number,) for number in self.numbers(singles)]
        terms += [self.times((one,), other) for one, other in combinations(self.numbers(firsts), 2)]
        terms = list(dict.fromkeys(terms))
        order = np.argsort(-self.attributes(terms) @ self.weight_means, kind="stable")
        return [terms[index] for index in order]

    def is_linear(self, term: Term) -> bool:
        factor = self.factors[term[0]]
        return len(term) == 1 and factor.kind == "power" and factor.size == 1

    def shaped_signals(self, term: Term) -> set[Signal]:
        return {self.factors[n].signal for n in term if self.factors[n].kind not in SERIES}

    def variants(self, term: Term) -> list[Term]:
        """`term`, then the same with a soft shape for a hard one, or the reverse."""
        alike = [
            f._replace(kind=ALIKE[f.kind]) for n in term if (f := self.factors[n]).kind in ALIKE
        ]
        return [term, *(self.times(term, number) for number in self.numbers(alike))]

    def nearby(self, term: Term, step: float) -> list[Term]:
        """`term`, then the same with each of its shapes moved or resized."""
        moved = self.numbers(near for n in term for near in self.factors[n].nearby(step))
        return list(dict.fromkeys([term, *(self.times(term, number) for number in moved)]))


def formulas_of(task: Task, texts: Sequence[str]) -> Formulas:
    """These expressions, as a function of points (state, input)."""
    parsed = [task.expression(text, "features") for text in texts]
    return Formulas(parsed, task.feature_map.variables)


def _signals(task: Task, rows: Rows, midway: bool) -> tuple[Formulas, list[Signal]]:
    """The states and inputs that vary. With memory, also the rates that no sensor gives."""
    measured, points = task.measured, np.hstack([rows.states, rows.inputs])
    names, usual = measured + task.inputs, dict(zip(task.inputs, task.trim_input, strict=True))
    if task.memory:
        rates = [f"rate({name})" for name in measured]
        values = formulas_of(task, rates)(points)
        left = unexplained(values, formulas_of(task, names)(points)).var(axis=0)
        hidden = [rates[index] for index in np.flatnonzero(left > 0.1 * values.var(axis=0))]
        # A rate is a mean over the last step, so the input of that step acts as this one's does.
        usual |= {f"past({name}, 1)": usual[name] for name in task.inputs if hidden}
        names = measured + hidden + list(usual)
    signals = [
        factors.describe(name, values, name in task.angles, usual.get(name))
        for name, values in zip(names, formulas_of(task, names)(points).T, strict=True)
        if np.ptp(values) > 1e-9 * np.abs(values).max()
    ]
    if midway:
        values = formulas_of(task, [signal.name for signal in signals])(points)
        changes = rows.targets - rows.states
        changes[:, task.known_rows] += task.known_next(rows.states, rows.inputs)
        signals = [
            _ahead(signal, changes[:, measured.index(signal.name)], signals, values)
            if signal.is_angle
            else signal
            for signal in signals
        ]
    return formulas_of(task, [signal.name for signal in signals]), signals


def _ahead(angle: Signal, changes: Array, signals: list[Signal], values: Array) -> Signal:
    """The angle half a step on, if its changes are in proportion to some signal."""
    slopes = changes @ values / np.sum(values**2, axis=0)
    left = np.sum((changes[:, None] - slopes * values) ** 2, axis=0)
    best = left.argmin()
    if not left[best] < 0.3 * changes @ changes or signals[best].is_angle:
        return angle
    lead = f"{'+' if slopes[best] > 0 else '-'} {abs(slopes[best]) / 2:.2g}*{signals[best].name}"
    return angle._replace(name=f"{angle.name} {lead}")


def _probes(task: Task, points: Array) -> Array:
    """The data, spread wider, in new combinations, and on the way to where the cost is least."""
    rng, measured = np.random.default_rng(0), task.measured
    n_x, n_z, middle = len(measured), len(task.states), points.mean(axis=0)
    stride, way = n_x + len(task.inputs), rng.random(_PROBES) * (np.arange(_PROBES) % 2)
    probes = np.empty((_PROBES, points.shape[1]))
    groups = [[i, *range(n_x + i, n_z, stride)] for i in range(n_x)]
    groups += [task.input_columns(i) for i in range(len(task.inputs))]
    for group in groups:  # a variable, with its past
        drawn = points[rng.integers(len(points), size=_PROBES)][:, group]
        probes[:, group] = middle[group] + _STRETCH * (drawn - middle[group])
    beyond = _target(task, points[:, :n_x])
    for name, group, distance in zip(measured, groups, beyond, strict=False):
        turn = rng.uniform(-np.pi, np.pi, _PROBES) * (way > 0)
        probes[:, group] += (turn if name in task.angles else way * distance)[:, None]
    probes[:, n_z:] = np.clip(probes[:, n_z:], *task.input_bounds)
    return probes


def _target(task: Task, states: Array) -> Array:
    """How far beyond these measured states the cost is least, within the limits."""
    middle, spread = states.mean(axis=0), or_else(states.std(axis=0))

    def cost(z: Array) -> float:
        return float(task.step_cost(task.at_rest(middle + spread * z), task.trim_input))

    unit = abs(cost(np.ones(len(middle))) - cost(np.zeros(len(middle)))) or 1.0
    with np.errstate(all="ignore"):
        z = minimize(lambda z: cost(z) / unit, np.zeros(len(middle)), options={"maxiter": 20}).x
    best = np.clip(
        middle + spread * np.nan_to_num(z).clip(-30, 30), *task.state_bounds[:, : len(z)]
    )
    return best - np.clip(best, states.min(axis=0), states.max(axis=0))

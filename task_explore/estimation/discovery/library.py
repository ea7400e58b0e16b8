"""The library of terms for one data set: their values, their attributes and their neighbours."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from task_explore.estimation.data import Mask, Rows
from task_explore.estimation.discovery import factors
from task_explore.estimation.discovery.factors import ALIKE, KINDS, SERIES, Factor, Signal
from task_explore.estimation.discovery.signals import find_signals, probe_points
from task_explore.estimation.linear import or_else
from task_explore.estimation.priors import expected_sizes
from task_explore.records import Array, is_number
from task_explore.task.formulas import Formulas
from task_explore.task.task import Task

Term = tuple[int, ...]  # a product of the library's factors, each of another signal; sorted

MOST_FACTORS = 4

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
_ANY, _NONLINEAR, _ORDER, _RARITY, _LAG, _BENDS = range(len(_GENERAL))
_OWN = (0.0, 3.0), (0.0, 1.0)  # the same for each signal: whether it is a factor, and its order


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
        points = np.vstack([points, probe_points(task, points)])
        formulas, self.signals = find_signals(task, rows, midway)
        self._values = dict(zip(self.signals, formulas(points).T, strict=True))

        prior = [*_GENERAL.values(), *_OWN * len(self.signals)]
        self.weight_means, self.weight_deviations = np.array(prior).T
        # Factor 0 is the number 1, and pads short terms.
        self.factors = [Factor(Signal("1", False, False, 0.0, 1.0, 1.0, 1.0), "power", 0.0, 0)]
        self._numbers: dict[Factor, int] = {}
        self._columns = np.ones((64, len(points)))
        self._attributes, self._sizes = np.zeros((64, len(prior))), np.ones(64)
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
        self.given_attributes[:, _ANY] = 1.0
        self.given_attributes[:, _LAG] = np.maximum(task.feature_lags - 1, 0)
        constant = np.flatnonzero(~phi.uses.any(axis=1))[:1]
        for signal, place in zip(self.signals, phi.places(signals), strict=True):
            if place is not None:
                self.given_attributes[place, [_ORDER, *self._own(signal)]] = 1.0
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
        size = np.sqrt(np.mean(column[: self.count] ** 2))
        if factor.kind in SERIES[1:]:
            size = np.sqrt(0.5)  # over a whole turn, however little of one the data show
        elif factor.kind != "power":
            size = max(size, 0.1 * np.abs(column).max())  # a rare shape is not a tall one
        self._sizes[number] = size = size or 1.0
        self._columns[number] = column / size
        row = self._attributes[number]
        row[:] = 0.0
        row[_ORDER], row[_RARITY] = factor.order, KINDS[factor.kind].rarity
        row[_BENDS] = factor.order * factor.signal.is_input
        row[self._own(factor.signal)] = 1.0, factor.order
        return number

    def _own(self, signal: Signal) -> list[int]:
        """The places of a signal's two attributes."""
        first = len(_GENERAL) + 2 * self.signals.index(signal)
        return [first, first + 1]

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
        table[:, _ANY] = 1.0
        table[:, _NONLINEAR] = (table[:, _ORDER] > 1) | (table[:, _RARITY] > 0)
        table[:, _BENDS] = np.maximum(table[:, _BENDS] - 1, 0)
        return table

    def in_series(self, terms: Sequence[Term]) -> Mask:
        """Which terms are products of powers and harmonics alone."""
        return np.asarray(self._attributes[self._padded(terms), _RARITY].sum(axis=1) == 0)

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
        found: list[Term] = [(number,) for number in self.series + self.shapes + local]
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

"""The feature map phi(x, u): the columns of A."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr, Symbol

from task_explore.records import Array, is_number
from task_explore.task.formulas import Formulas

_SCALES = (0.01, 0.1, 1.0, 3.0, 10.0, 30.0, 1e3, 1e5)
_ZERO = 1e-12


class FeatureMap(Formulas):
    """Named features of the state and the input, with the values and derivatives of `Formulas`.

    Each name is its expression in a task file's language, and so is how the map is stored. A new
    way of choosing features need only write such names, for `Task.with_features`.
    `centre` (n_x + n_u,) is a point at which the robot really works.
    """

    def __init__(
        self,
        names: Sequence[str],
        expressions: Sequence[Expr],
        states: Sequence[Symbol],
        inputs: Sequence[Symbol],
        centre: Array,
    ) -> None:
        super().__init__(expressions, states, inputs)
        self.names, self._centre = list(names), centre

    def at(self, points: Array) -> Array:
        """The features (..., n_phi) at points (..., n_x + n_u)."""
        return self(*np.split(points, [len(self.groups[0])], axis=-1))

    @cached_property
    def probes(self) -> tuple[Array, Array]:
        """Points of many sizes at which all features are finite, and the features there."""
        rng = np.random.default_rng(0)
        count = 1_000 + 8 * len(self)
        points = rng.standard_normal((count, len(self._centre))) * rng.choice(_SCALES, (count, 1))
        points[::4] = np.abs(points[::4])  # for log and sqrt
        points[::3] += self._centre
        features = self.at(points)
        finite = is_number(features).all(axis=1)
        return points[finite], features[finite]

    @cached_property
    def local_peaks(self) -> Array:
        """(n_phi,): the usual height of each local feature, and 0 for the others.

        A local feature, such as a bump, vanishes in most places and in nearly all directions far
        away, so no gradient leads to it. A ramp or a dead zone goes on for ever, and is not one.
        """
        far = np.random.default_rng(0).normal(0, 1e6, (256, len(self._centre)))
        bounded = np.mean(np.abs(self.at(far)) < _ZERO, axis=0) > 0.9
        peaks = np.zeros(len(self))
        for index in np.flatnonzero(bounded):
            column = np.abs(self.probes[1][:, index])
            active = column[column > _ZERO]
            if len(active) < 0.5 * len(column):
                peaks[index] = min(np.quantile(active, 0.75), 1.0) if len(active) > 10 else 1.0
        return peaks

    @cached_property
    def smooth(self) -> bool:
        return super().smooth and not self.local_peaks.any()

    def coefficients(self, expression: Expr) -> Array | None:
        """The row that writes `expression` in these features, or None if there is none."""
        # Matching terms is exact, and reaches features too narrow for any probe to meet.
        row = np.zeros(len(self))
        terms = {}
        for index, feature in enumerate(self.expressions):
            factor, term = feature.as_coeff_Mul()
            terms[term] = index, float(factor)
        rest = []
        for part in sympy.Add.make_args(expression):
            factor, term = part.as_coeff_Mul()
            if term in terms:
                row[terms[term][0]] = float(factor) / terms[term][1]
            elif part != 0:
                rest.append(part)
        if not rest:
            return row
        points, features = self.probes
        wanted = Formulas([sympy.Add(*rest)], self.variables)(points)[:, 0]
        if not np.isfinite(wanted).all():
            return None
        weights = 1 / np.maximum(np.abs(features).max(axis=1), 1e-3)
        features, wanted = features * weights[:, None], wanted * weights
        norms = np.linalg.norm(features, axis=0) + 1e-300
        solution = np.linalg.lstsq(features / norms, wanted, rcond=None)[0]
        tolerance = 1e-9 * np.linalg.norm(wanted)
        if np.linalg.norm(features / norms @ solution - wanted) > tolerance:
            return None
        return row + np.where(np.abs(solution) > tolerance, solution / norms, 0.0)

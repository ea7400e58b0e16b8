"""Automatic features for logs, chosen and fitted by the error of a long simulation.

A real robot's one-step errors are mostly noise and fast effects. Terms that explain those can make
a model drift or diverge. Here a few tame terms are fitted by the output-error method instead,
under the same hierarchical prior.
"""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from task_explore.estimation.data import DataSet
from task_explore.estimation.discovery.choice import MOST_ROWS, Problem
from task_explore.estimation.discovery.evidence import (
    Fit,
    Prior,
    Sums,
    best_prior,
    eliminated,
    posterior,
)
from task_explore.estimation.discovery.library import Library, Term
from task_explore.estimation.validation import run_lengths
from task_explore.estimation.windows import Windows
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

SHORTEST, GROWTH = 20, 4  # of the windows, in steps
MOST_UNKNOWNS = 300
SHOWN = 4.0  # squared standard errors at which a term stays
_MOST_WORK = 1e9  # multiplications for one curvature


def independent_errors(task: Task) -> float:
    """What each state's simulation errors count as, however long the log.

    They are the model's own, and do not average out as noise does. The states share them.
    """
    return max(100 / len(task.learned_rows), 30.0)


def affordable(data: DataSet, delay: int) -> bool:
    """Whether the data are long enough, and the task small enough, for `OutputError`."""
    small = 1.5 * data.task.identity.size <= MOST_UNKNOWNS
    return small and data.whole(delay).sum() >= 10 * SHORTEST


def windows(data: DataSet, delay: int, ahead: int) -> Windows:
    """Evenly spread, so that about three cover each step where time allows."""
    usable, entries = data.whole(delay), data.task.identity.size
    affordable = _MOST_WORK / (ahead * entries**2 * len(data.task.learned_rows))
    steps = np.flatnonzero(usable)
    count = int(np.clip(min(3 * len(steps) / ahead, affordable), 6, 300))
    starts = np.unique(steps[np.linspace(0, len(steps), count, endpoint=False).astype(int)])
    return Windows(data, usable, delay, starts, ahead, False)


class OutputError:
    """Levenberg-Marquardt on ever longer windows, with the prior refitted to each linearisation."""

    _sums: Sums  # of the last linearisation
    _fit: Fit

    def __init__(self, data: DataSet, delay: int) -> None:
        self._data, self._delay = data, delay
        rows = data.sample(delay, MOST_ROWS)
        self._problem, self._library = problem, library = (
            Problem(data.task, rows),
            Library(data.task, rows),
        )
        learned, given = problem.centre.shape
        # The start is a one-step fit with the shortest memory. A longer one has spare poles.
        columns, recent = library.given[: library.count], data.task.feature_lags <= 1
        start = [
            posterior(Sums.of(columns, target), free * recent, 1e-3).mean
            for target, free in zip(problem.targets, problem.free, strict=True)
        ]
        self.terms = library.tame_terms()[: MOST_UNKNOWNS // learned - given]
        self._weights = np.pad(start, ((0, 0), (0, len(self.terms))))
        self._prior = Prior(
            np.tile(library.weight_means, learned), np.zeros(self._weights.size), 1.0
        )
        self._set_terms(self.terms)

        self.horizons, longest = [SHORTEST], run_lengths(data.whole(delay)).max()
        self._minimise()
        while 2 * GROWTH * self.horizons[-1] <= longest and self._lengthened():
            pass
        self._set_terms(self._eliminated())
        self._minimise()

    @property
    def matrix(self) -> Array:
        return self._choice.matrix(self._weights)

    def refit(self, data: DataSet) -> Dynamics:
        """The same terms, fitted to other data."""
        other = copy(self)
        other._data = replace(data, task=self.task)
        other._minimise()
        return other.dynamics(data)

    def _lengthened(self) -> bool:
        """Add the next horizon, unless the robot needs feedback to stay put for so long."""
        before = self.horizons, self._weights, self._prior, self._fit, self._sums
        self.horizons = [*self.horizons, GROWTH * self.horizons[-1]]
        self._minimise()
        longer = windows(self._data, self._delay, self.horizons[-1])
        if np.log(longer.errors(self.matrix) / longer.errors(self._choice.centre)).mean() < -1:
            return True
        self.horizons, self._weights, self._prior, self._fit, self._sums = before
        return False

    def _set_terms(self, terms: list[Term]) -> None:
        given = len(self._library.centring)
        kept = [*range(given), *(given + self.terms.index(term) for term in terms)]
        boosts = self._prior.boosts.reshape(self._weights.shape)[:, kept].ravel()
        self._weights, self._prior = self._weights[:, kept], self._prior._replace(boosts=boosts)
        self.terms, self._choice = terms, self._problem.choice(self._library, terms, [], True)
        self.task = self._choice.task
        self._data = replace(self._data, task=self.task)

    def _minimise(self) -> None:
        library, choice, shape = self._library, self._choice, self._weights.shape
        scales = [windows(self._data, self._delay, ahead) for ahead in self.horizons]
        independent = independent_errors(self.task)
        share, count = independent / len(scales), independent * shape[0]
        entries = np.kron(np.diag(choice.sizes), choice.scaling)
        attributes = np.vstack([library.given_attributes, library.attributes(self.terms)])
        attributes = block_diag(*[attributes] * shape[0])
        free = np.pad(self._problem.free, ((0, 0), (0, len(self.terms))), constant_values=1).ravel()
        means, deviations = np.tile([library.weight_means, library.weight_deviations], shape[0])

        # A fit could hide an instability that only longer windows show.
        beyond = windows(self._data, self._delay, GROWTH * self.horizons[-1])
        tolerated = np.maximum(4 * beyond.errors(choice.centre), 2 * beyond.errors(self.matrix))

        def loss(weights: Array) -> float:
            matrix = choice.matrix(weights.reshape(shape))
            if (beyond.errors(matrix) > tolerated).any():
                return np.inf
            errors = share * sum(np.log(each.errors(matrix)).sum() for each in scales)
            return errors + np.sum(weights**2 / (self._fit.variances + 1e-300))

        weights, damping = self._weights.ravel(), 1e-3
        for iteration in range(16):
            parts = [each.gauss_newton(self.matrix) for each in scales]
            gram = share * entries.T @ sum(curvature for curvature, _ in parts) @ entries
            descent = -share * sum(scores.sum(axis=0) for _, scores in parts) @ entries
            cross = descent + gram @ weights
            self._sums = Sums(gram, cross, count + (descent + cross) @ weights, count)
            if fresh := iteration % 4 == 0:
                needed = np.log(weights**2 + 1e-30) - attributes @ self._prior.weights
                start = self._prior._replace(boosts=np.maximum(self._prior.boosts, needed))
                self._prior, self._fit, _ = best_prior(
                    self._sums, attributes, free, means, deviations, start, known_noise=True
                )
            before = loss(weights)
            for _ in range(12):
                extra = damping * gram.diagonal()
                damped = self._sums._replace(
                    gram=gram + np.diag(extra), cross=cross + extra * weights
                )
                trial = posterior(damped, self._fit.variances, 1.0).mean
                if (after := loss(trial)) < before:
                    weights, self._weights, damping = trial, trial.reshape(shape), damping / 5
                    break
                damping *= 6
            if fresh and iteration and not after < before - 0.3:
                break

    def _eliminated(self) -> list[Term]:
        """What backward elimination leaves."""
        fit, given = posterior(self._sums, self._fit.variances, 1.0), len(self._library.centring)
        places = np.arange(fit.mean.size).reshape(self._weights.shape)
        mean, left = eliminated(fit, places[:, given:].ravel(), SHOWN)
        self._weights = mean.reshape(places.shape)
        stays = np.isin(places[:, given:], left).sum(axis=0)
        return [term for term, kept in zip(self.terms, stays, strict=True) if kept]

    def dynamics(self, data: DataSet) -> Dynamics:
        """The model, with the noise and the Gram matrix of these data."""
        fit = posterior(self._sums, self._fit.variances, 1.0)
        means, roots = self._weights, fit.root.reshape(*self._weights.shape, -1)
        return self._choice.dynamics(replace(data, task=self.task), self._delay, means, roots)

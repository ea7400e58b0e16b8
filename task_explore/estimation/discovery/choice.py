"""The features that suit a data set, and the posterior over their coefficients."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from task_explore.estimation import priors
from task_explore.estimation.data import DataSet, Rows
from task_explore.estimation.discovery.evidence import LEAST_NOISE, Fit, robust_fit
from task_explore.estimation.discovery.library import Library, Term
from task_explore.estimation.discovery.search import Regression
from task_explore.estimation.discovery.signals import formulas_of
from task_explore.estimation.linear import ROUNDING, or_else, reduce_rows, unexplained
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.schema import MAX_FEATURES
from task_explore.task.task import Task

LEAST_ROWS, MOST_ROWS = 10, 1500  # that the search takes
MOST_FITTED = 40_000
_MIDWAY_COST = 2.0  # of log evidence: plain angles read better


@dataclass(frozen=True, eq=False)
class Choice:
    """A task with the chosen features, and the prior that goes with them.

    The columns `phi @ scaling` explain each learned state's departure from `centre @ phi`, in
    units of `sizes`. Their coefficients are the *weights*.
    """

    task: Task
    centre: Array  # (n_learned, n_phi)
    scaling: Array  # (n_phi, n_phi)
    sizes: Array  # (n_learned,)
    fits: list[Fit]  # of the search, one for each learned state. Their priors stay.
    nonlinear: bool  # whether the data show any of the added terms; the rest stand for doubt

    def matrix(self, weights: Array) -> Array:
        return self.centre + self.sizes[:, None] * weights @ self.scaling.T

    def _covariance(self, roots: Array) -> Array:
        roots = self.sizes[:, None, None] * self.scaling @ roots
        return roots @ roots.swapaxes(1, 2)

    def fit(self, data: DataSet, delay: int) -> Dynamics:
        """The posterior for these data, or any others with the same states and inputs."""
        data = replace(data, task=self.task)
        rows = data.sample(delay, MOST_FITTED)
        columns, count = rows.features @ self.scaling, len(rows.steps)
        targets = (_departures(self.task, rows, self.centre) / self.sizes).T
        given = len(self.task.lifted(self.task.memory).features)
        dense = self.task.memory > 0  # a filter has many small weights
        found = [
            robust_fit(columns, *each, given, dense)
            for each in zip(targets, self.fits, strict=True)
        ]
        fits, roots = [fit for fit, _ in found], np.array([root for _, root in found])
        dynamics = self.dynamics(data, delay, np.array([fit.mean for fit in fits]), roots)

        # The residuals fall short of the noise by what the fit has taken out of them.
        taken = np.zeros(len(self.task.states))
        taken[self.task.learned_rows] = [fit.noise * (1 + fit.determined.sum()) for fit in fits]
        taken[self.task.learned_rows] *= self.sizes**2 / (count + 1)
        # The prior counts as the data that would leave the least informed row so uncertain.
        widest = np.max([fit.variances / fit.noise for fit in fits], axis=0)
        believed = np.linalg.inv(self.scaling) / np.sqrt(widest + 1e-6 / (count + 1))[:, None]
        return replace(
            dynamics,
            noise=dynamics.noise + np.diag(taken),
            gram=dynamics.gram + believed.T @ believed,
            margin=dynamics.covariance - self._covariance(np.array([fit.root for fit in fits])),
        )

    def dynamics(self, data: DataSet, delay: int, weights: Array, roots: Array) -> Dynamics:
        """The model with these weights, and these roots of each row's covariance."""
        task, rows, matrix = self.task, data.sample(delay, MOST_FITTED), self.matrix(weights)
        misses, count = rows.targets.copy(), len(rows.steps)
        misses[:, task.learned_rows] = _departures(task, rows, matrix)
        rounding = ROUNDING * or_else(np.abs(rows.states).max(axis=0, initial=0.0))
        return Dynamics(
            matrix=matrix,
            covariance=self._covariance(roots),
            noise=misses.T @ misses / (count + 1) + np.diag(rounding**2),
            gram=rows.features.T @ rows.features,
            delay=delay,
            transitions=count if count < MOST_FITTED else int(data.whole(delay).sum()),
            sensor_noise=np.zeros(len(task.states)),
            excited=np.asarray((rows.features @ self.scaling).any(axis=0)),
        )


class Problem:
    """The regressions to solve: what the task's own knowledge leaves of each learned state."""

    def __init__(self, task: Task, rows: Rows) -> None:
        self.centre = priors.centre(task)
        targets = _departures(task, rows, self.centre)
        least = ROUNDING * np.abs(rows.states[:, task.learned_rows]).max(axis=0)
        sizes = np.maximum(np.sqrt(np.mean(targets**2, axis=0)), least / np.sqrt(LEAST_NOISE))
        self.sizes = or_else(sizes)
        self.targets = (targets / self.sizes).T  # (n_learned, rows)
        # Known entries are held, and so is an angle itself: the model must repeat with each turn.
        self.free = np.isnan(task.known_matrix).astype(np.float64)
        for place in task.feature_map.places(formulas_of(task, task.angles)):
            if place is not None:
                self.free[:, place] = 0.0

    def choice(self, library: Library, terms: list[Term], fits: list[Fit], shown: bool) -> Choice:
        task = library.task
        return Choice(
            task.with_features(task.features + [library.text(term) for term in terms]),
            np.pad(self.centre, ((0, 0), (0, len(terms)))),
            block_diag(library.centring, np.diag(1 / library.sizes(terms))),
            self.sizes,
            fits,
            shown,
        )


def choose(data: DataSet, delay: int) -> Choice | None:
    """Features to add to those of the data's task, which should include the affine ones.

    None if the data are too few, or if they neither show another term nor leave one in doubt.
    """
    task, rows = data.task, data.sample(delay, MOST_ROWS)
    if len(rows.steps) < LEAST_ROWS:
        return None
    problem = Problem(task, rows)
    library, regressions = _search(task, rows, problem)
    worth: dict[Term, float] = {}
    for regression in regressions:
        worth |= {term: max(own, worth.get(term, 0.0)) for term, own in regression.worth.items()}

    ranked = sorted((term for term in worth if worth[term] > 1), key=lambda term: -worth[term])
    room = min(24 + 6 * len(regressions), 96, max(MAX_FEATURES - len(task.features), 0))
    terms = sorted(_independent(library, ranked)[:room], key=lambda t: (len(t), library.text(t)))
    if not terms:
        return None
    for regression in regressions:
        regression.use(terms)
    shown = any(regression.found for regression in regressions)
    return problem.choice(library, terms, [regression.fit for regression in regressions], shown)


def _search(task: Task, rows: Rows, problem: Problem) -> tuple[Library, list[Regression]]:
    """The library that suits the least linear of the targets, and each target's terms in it."""
    libraries, targets, free = [Library(task, rows)], problem.targets, problem.free
    if task.angles and (midway := Library(task, rows, True)).signals != libraries[0].signals:
        libraries.append(midway)
    first, *others = np.argsort(-unexplained(targets.T, rows.features).var(axis=0), kind="stable")
    trials = [Regression(library, targets[first], free[first]).search() for library in libraries]
    best = int(trials[-1].evidence > trials[0].evidence + _MIDWAY_COST)
    done = {first: trials[best]}
    for row in others:
        hints = [term for each in done.values() for term in each.found]
        done[row] = Regression(libraries[best], targets[row], free[row]).search(hints)
    return libraries[best], [done[row] for row in range(len(targets))]


def _departures(task: Task, rows: Rows, centre: Array) -> Array:
    """(rows, n_learned): what `centre` leaves of the next states."""
    return rows.targets[:, task.learned_rows] - rows.features @ centre.T


def _independent(library: Library, terms: list[Term]) -> list[Term]:
    """Those that are no combination of the task's features and of earlier terms."""
    columns = np.hstack([library.given, library.columns(terms)])
    columns = np.vstack(
        [columns / or_else(np.linalg.norm(columns, axis=0)), 1e-9 * np.eye(columns.shape[1])]
    )
    left = np.abs(reduce_rows(columns).diagonal())[library.given.shape[1] :]
    return [term for term, size in zip(terms, left, strict=True) if size > 1e-6]

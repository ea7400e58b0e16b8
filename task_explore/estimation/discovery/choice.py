"""The features that suit a data set, and the posterior over their coefficients."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from task_explore.estimation import priors
from task_explore.estimation.data import DataSet, Rows
from task_explore.estimation.discovery.evidence import LEAST_NOISE, Fit, robust_fit
from task_explore.estimation.discovery.library import Library, Term, formulas_of
from task_explore.estimation.discovery.search import Regression
from task_explore.estimation.linear import ROUNDING, or_else, unexplained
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
    units of `sizes`.
    """

    task: Task
    centre: Array  # (n_learned, n_phi)
    scaling: Array  # (n_phi, n_phi)
    sizes: Array  # (n_learned,)
    fits: list[Fit]  # of the search, one for each learned state. Their priors stay.
    nonlinear: bool  # whether the data show any of the added terms; the rest stand for doubt

    def fit(self, data: DataSet, delay: int) -> Dynamics:
        """The posterior for these data, or any others with the same states and inputs."""
        task, learned = self.task, self.task.learned_rows
        data = DataSet(task, *data.episode)
        rows = data.sample(delay, MOST_FITTED)
        columns, count = rows.features @ self.scaling, len(rows.steps)
        targets = (_departures(task, rows, self.centre) / self.sizes).T
        fits = [robust_fit(columns, *each) for each in zip(targets, self.fits, strict=True)]
        means = self.sizes[:, None] * np.array([fit.mean for fit in fits]) @ self.scaling.T
        roots = self.sizes[:, None, None] * self.scaling @ np.array([fit.root for fit in fits])

        # Every row counts in full towards the noise, however little it did towards the fit.
        misses = rows.targets.copy()
        misses[:, learned] = _departures(task, rows, self.centre + means)
        least = (ROUNDING * or_else(np.abs(rows.states).max(axis=0, initial=0.0))) ** 2
        least[learned] += self.sizes**2 * [fit.noise * (1 + fit.determined.sum()) for fit in fits]
        noise = (misses.T @ misses + np.diag(least)) / (count + 1)

        # The prior counts as the data that would leave the least informed row so uncertain.
        widest = np.max([fit.variances / fit.noise for fit in fits], axis=0)
        believed = np.linalg.inv(self.scaling) / np.sqrt(widest + 1e-6 / (count + 1))[:, None]
        return Dynamics(
            matrix=self.centre + means,
            covariance=roots @ roots.swapaxes(1, 2),
            noise=noise,
            gram=rows.features.T @ rows.features + believed.T @ believed,
            delay=delay,
            transitions=count if count < MOST_FITTED else int(data.whole(delay).sum()),
            sensor_noise=np.zeros(len(task.states)),
            excited=columns.any(axis=0),
        )


def choose(data: DataSet, delay: int) -> Choice | None:
    """Features to add to those of the data's task, which should include the affine ones.

    None if the data are too few, or if they neither show another term nor leave one in doubt.
    """
    task, rows = data.task, data.sample(delay, MOST_ROWS)
    if len(rows.steps) < LEAST_ROWS:
        return None
    centre = priors.centre(task)
    targets = _departures(task, rows, centre)
    least = ROUNDING * np.abs(rows.states[:, task.learned_rows]).max(axis=0) / np.sqrt(LEAST_NOISE)
    sizes = or_else(np.maximum(np.sqrt(np.mean(targets**2, axis=0)), least))
    library, regressions = _search(task, rows, (targets / sizes).T)
    worth: dict[Term, float] = {}
    for regression in regressions:
        worth |= {term: max(own, worth.get(term, 0.0)) for term, own in regression.worth.items()}
    nonlinear = any(regression.found for regression in regressions)

    ranked = sorted((term for term in worth if worth[term] > 1), key=lambda term: -worth[term])
    room = min(24 + 6 * len(regressions), 96, MAX_FEATURES - len(task.features))
    terms = sorted(_independent(library, ranked)[:room], key=lambda t: (len(t), library.text(t)))
    if not terms:
        return None
    for regression in regressions:
        regression.use(terms)
    return Choice(
        task.with_features(task.features + [library.text(term) for term in terms]),
        np.pad(centre, ((0, 0), (0, len(terms)))),
        block_diag(library.centring, np.diag(1 / library.sizes(terms))),
        sizes,
        [regression.fit for regression in regressions],
        nonlinear,
    )


def _search(task: Task, rows: Rows, targets: Array) -> tuple[Library, list[Regression]]:
    """The library that suits the least linear of the targets, and each target's terms in it."""
    libraries, free = [Library(task, rows)], _free(task)
    if task.angles and (midway := Library(task, rows, True)).signals != libraries[0].signals:
        libraries.append(midway)
    first, *others = np.argsort(-unexplained(targets.T, rows.features).var(axis=0), kind="stable")
    trials = [Regression(library, targets[first], free[first]) for library in libraries]
    best = int(trials[-1].evidence > trials[0].evidence + _MIDWAY_COST)
    done = {first: trials[best]}
    for row in others:
        hints = [term for each in done.values() for term in each.found]
        done[row] = Regression(libraries[best], targets[row], free[row], hints)
    return libraries[best], [done[row] for row in range(len(targets))]


def _departures(task: Task, rows: Rows, centre: Array) -> Array:
    """(rows, n_learned): what `centre` leaves of the next states."""
    return rows.targets[:, task.learned_rows] - rows.features @ centre.T


def _free(task: Task) -> Array:
    """0 at known entries, and at an angle itself: the model must repeat with each turn."""
    free = np.isnan(task.known_matrix).astype(np.float64)
    for place in task.feature_map.places(formulas_of(task, task.angles)):
        if place is not None:
            free[:, place] = 0.0
    return free


def _independent(library: Library, terms: list[Term]) -> list[Term]:
    """Those that are no combination of the task's features and of earlier terms."""
    columns = np.hstack([library.given, library.columns(terms)])
    columns = np.vstack(
        [columns / or_else(np.linalg.norm(columns, axis=0)), 1e-9 * np.eye(columns.shape[1])]
    )
    left = np.abs(np.linalg.qr(columns, mode="r").diagonal())[library.given.shape[1] :]
    return [term for term, size in zip(terms, left, strict=True) if size > 1e-6]

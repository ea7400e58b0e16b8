"""Model error modelling (Ljung): what the residuals still owe to the states, inputs and past.

Each state's residual is regressed on the model's own features and on terms that models often
lack, chosen by forward selection under the extended BIC. Model plus error model is the best guess
at the real plant. Where the features are right, nothing is chosen.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from task_explore.estimation.data import DataSet, Mask, Rows, Steps, complete
from task_explore.estimation.linear import column_norms, or_else
from task_explore.estimation.validation import (
    excerpt,
    fold_of,
    jackknife,
    measured_rows,
    one_step_errors,
    run_lengths,
    whitened,
)
from task_explore.models.dynamics import Dynamics, covariance_root, draw, predict
from task_explore.records import Array
from task_explore.task.task import Task

LAGS = 6
LEAST_STEPS = 12
MOST_STEPS = 6000
MOST_TERMS = 12  # for each state
EVIDENCE = 10.0  # twice the gain in log likelihood that a term needs, beyond the best of chance
EXACT = 1e-6  # of a state's size: smaller residuals are rounding, whose pattern means nothing
# Where the task's own features were refuted, what mends them is an approximation, whose posterior
# is too narrow. Its draws are widened by this factor.
TEMPERING = 2.0
DRIFT = 16  # steps, over which the sum of the residuals follows a slow disturbance
OWN_PAST = "its own past"
_MOST_MULTIPLIED = 24  # variables, since their products grow with the square


class Recent(NamedTuple):
    """What an error may depend on; newest first."""

    states: Array  # (lags + 1, ..., n_x)
    sent: Array  # (delay + lags + 1, ..., n_u)
    errors: Array  # (lags, ..., n_x)
    drift: Array  # (..., n_x): the sum of the last `DRIFT` errors


class Terms:
    """The candidates: functions of the present, named as features are, and then of the past."""

    def __init__(self, task: Task, rows: Rows, delay: int, lags: int) -> None:
        self.rows, self.delay, self.lags = measured_rows(task), delay, lags
        states = [task.states[row] for row in self.rows]
        names, values = states + task.inputs, np.hstack([rows.states[:, self.rows], rows.inputs])
        self._width = or_else(0.05 * values.std(axis=0))
        least, self._low, self._high, most = np.quantile(values, [0, 0.1, 0.9, 1], axis=0)
        self._seen = least, most
        self._pairs = np.triu_indices(len(names) * (len(names) <= _MOST_MULTIPLIED))
        self._input_lags = [k for k in range(max(delay - 3, 0), delay + lags + 1) if k != delay]
        self.names = ["1", *names]
        self.names += [
            f"{names[i]}**2" if i == j else f"{names[j]}*{names[i]}"
            for i, j in zip(*self._pairs, strict=True)
        ]
        for form, numbers in (
            ("{0}*abs({0})", self._width),
            ("{0}**3", self._width),
            ("tanh({0}/{1:.2g})", self._width),
            ("min({0}, {1:.2g})", self._high),
            ("max({0}, {1:.2g})", self._low),
        ):
            self.names += map(form.format, names, numbers)
        self.names += [f"{function}({name})" for function in ("sin", "cos") for name in states]
        self.present = len(self.names)
        self.names += [f"the direction in which {name} moves" for name in names]
        self.names += [f"{name} at other steps" for name in states] * lags
        self.names += [f"{name} at other steps" for name in task.inputs] * len(self._input_lags)
        self.shared = len(self.names)
        self.names += [OWN_PAST] * len(states) * (lags + 1)

    def open_to(self, row: int) -> Mask:
        """All but the other states' errors, through which one error model would upset another."""
        places = np.arange(len(self.names)) - self.shared
        return (places < 0) | (places % len(self.rows) == self.rows.index(row))

    def __call__(self, recent: Recent) -> Array:
        """(..., len(names))."""
        states, sent = recent.states[..., self.rows], recent.sent
        z, before = (np.concatenate([states[k], sent[self.delay + k]], axis=-1) for k in (0, 1))
        # Beyond the data a curve is held, since a polynomial would run wild there.
        held, (first, second) = np.minimum(np.maximum(z, self._seen[0]), self._seen[1]), self._pairs
        present = [np.ones_like(z[..., :1]), z, held[..., first] * held[..., second]]
        present += [held * np.abs(held), held * held * held, np.tanh(z / self._width)]
        present += [np.minimum(z, self._high), np.maximum(z, self._low)]
        present += [np.sin(held[..., : len(self.rows)]), np.cos(held[..., : len(self.rows)])]
        past = [np.sign(z - before), *states[1:], *sent[self._input_lags]]
        past += [*recent.errors[..., self.rows], recent.drift[..., self.rows]]
        return np.concatenate(present + past, axis=-1)


class Finding(NamedTuple):
    """A term that the error of one state follows."""

    row: int
    term: str
    is_present: bool  # whether it could be a feature; if not, it looks at the past
    share: float  # of the state's change in a step, in root mean square


class ErrorModel:
    """error = weights @ (features, the `chosen` terms) + innovation, for each state."""

    def __init__(self, data: DataSet, dynamics: Dynamics) -> None:
        task, delay, n_phi = data.task, dynamics.delay, dynamics.matrix.shape[1]
        data = excerpt(data, MOST_STEPS)
        rows = data.sample(delay)
        errors = one_step_errors(task, dynamics.matrix, rows)
        self.terms, recent, kept = _recent(data, rows, errors, delay)
        with np.errstate(all="ignore"):
            table = self.terms(recent)
        table[np.isnan(table)] = 0.0  # an input from before the data
        sizes = or_else(column_norms(table), np.inf)
        table /= sizes
        following = data.next_states[rows.steps]
        changes = column_norms((following - rows.states)[kept])
        least = (EXACT * column_norms(following[kept])) ** 2
        threshold = EVIDENCE + 2 * np.log(table.shape[1] * len(self.terms.rows))

        self.findings: list[Finding] = []
        self.innovations = errors[kept]  # (n, n_x), each of a fit that had not seen it
        self.parameters = 0.0  # the most weights that the data had to settle for one state
        self._fits: dict[int, tuple[list[int], Array, Array]] = {}
        fold, learned = fold_of(len(table)), task.learned_rows.tolist()
        for row in self.terms.rows:
            covariance = np.zeros((n_phi, n_phi))
            if row in learned:
                covariance = dynamics.covariance[learned.index(row)]
            root, design, prior = whitened(rows.features, covariance, errors[:, row])
            self.parameters = max(self.parameters, float(np.sum(1 - prior)))
            design, target = design[kept], errors[kept, row]
            allowed = self.terms.open_to(row)
            picks = _forward_selection(design, prior, table, allowed, target, threshold, least[row])
            for column, explained in picks.items():
                share = float(np.sqrt(explained) / or_else(changes[row]))
                is_present = column < self.terms.present
                self.findings.append(Finding(row, self.terms.names[column], is_present, share))
            chosen = sorted(picks)
            design, known = np.hstack([design, table[:, chosen]]), np.pad(prior, (0, len(chosen)))
            inverse = np.linalg.inv(design.T @ design + np.diag(known + 1e-9)).astype(np.float64)
            weights = inverse @ (target @ design) * bool(picks)
            left = target - design @ weights
            moves = jackknife(design, np.diag(known), left)
            self.innovations[:, row] = left - np.einsum("ij,ij->i", design, moves[fold])
            if picks:
                # Back from the whitened features and the standardised terms.
                back = block_diag(root, np.diag(1 / sizes[chosen]))
                spread = back @ covariance_root(inverse) * self.innovations[:, row].std()
                self._fits[row] = chosen, back @ weights, spread
        if dynamics.sensor_noise.any() and all(
            min(chosen) >= self.terms.shared and weights[n_phi:].sum() < 0
            for chosen, weights, _ in self._fits.values()
        ):  # errors that only undo themselves are the sensor noise that the model already has
            self.findings, self._fits = [], {}
        self.chosen = sorted({column for chosen, *_ in self._fits.values() for column in chosen})
        self._task, self._dynamics = task, dynamics
        self._likeliest = np.zeros((len(task.states), n_phi + len(self.chosen)))
        for row, (chosen, weights, _) in self._fits.items():
            self._likeliest[row, self._columns(chosen)] = weights

    def _columns(self, chosen: list[int]) -> Steps:
        n_phi = len(self._task.features)
        return np.r_[:n_phi, n_phi + np.searchsorted(self.chosen, chosen)]

    def opening_errors(self, data: DataSet) -> Array:
        """(n_x,): a robust deviation of the first step's error, which no past helps to predict.

        It is larger than an innovation's if a disturbance is already under way at the start.
        """
        task, terms, n_x = self._task, self.terms, len(self._task.measured)
        whole = complete(data.states[:, :n_x]) & complete(data.next_states[:, :n_x])
        first = np.flatnonzero(whole & ~np.r_[False, whole[:-1]])
        x, lags = task.at_rest(data.states[first, :n_x]), range(terms.delay + terms.lags + 1)
        sent = np.array([data.sent(first, lag) for lag in lags])
        sent = np.where(np.isnan(sent), task.trim_input, sent)
        past, u = np.array([x] * (terms.lags + 1)), sent[terms.delay]
        values = terms(Recent(past, sent, 0 * past[1:], 0 * x))[:, self.chosen]
        expected = np.hstack([task.phi(x, u), values]) @ self._likeliest.T
        errors = data.next_states[first] - predict(task, self._dynamics, x, u) - expected
        return np.pad(np.median(np.abs(errors[:, :n_x]), axis=0) / 0.675, (0, x.shape[1] - n_x))

    @property
    def noise_weights(self) -> Array:
        """Weights as in `draw`, with only the terms that say how the noise follows itself."""
        own = np.array(self.chosen, dtype=int) >= self.terms.shared
        return self._likeliest * np.pad(own, (len(self._task.features), 0))

    def draw(self, rng: np.random.Generator, pairs: int) -> Array:
        """Weights (1 + 2 pairs, n_x, n_phi + len(chosen)): the likeliest, then opposite draws."""
        task, dynamics, n_phi = self._task, self._dynamics, self._dynamics.matrix.shape[1]
        moves = np.zeros((pairs, *self._likeliest.shape))
        moves[:, task.learned_rows, :n_phi] = draw(dynamics, rng, pairs) - dynamics.matrix
        for row, (chosen, _, spread) in self._fits.items():
            moves[:, row, self._columns(chosen)] = rng.normal(size=(pairs, len(spread))) @ spread.T
        moves *= TEMPERING if self.findings or task.memory else 1.0
        return self._likeliest + np.concatenate([0 * moves[:1], moves, -moves])


def _recent(data: DataSet, rows: Rows, errors: Array, delay: int) -> tuple[Terms, Recent, Steps]:
    """The terms, with as many lags as the episodes afford, and the rows that have that past."""
    usable = np.zeros(len(data.states), dtype=bool)
    usable[rows.steps] = True
    ages = run_lengths(usable[::-1])[::-1][rows.steps] - 1
    lags = int(np.clip(np.median(ages) // 3, 1, LAGS))
    sent = np.array([data.sent(rows.steps, lag) for lag in range(delay + lags + 1)])
    # Data that are all gaps keep their rows, with whichever came before as their past.
    kept = np.flatnonzero((ages >= lags) | (np.median(ages) < 1))
    back = np.maximum(kept - np.arange(lags + 1)[:, None], 0)
    sums = np.cumsum(errors, axis=0) - errors
    drift = sums[kept] - sums[kept - np.minimum(ages[kept], DRIFT)]
    recent = Recent(rows.states[back], sent[:, kept], errors[back[1:]], drift)
    return Terms(data.task, rows, delay, lags), recent, kept


def _forward_selection(
    base: Array,
    prior: Array,
    table: Array,
    allowed: Mask,
    target: Array,
    threshold: float,
    least: float,
) -> dict[int, float]:
    """The `allowed` columns of `table` that help beside `base`, and the squares that each explains.

    It is a Cholesky factorisation that pivots on the gain.
    """
    factor = np.linalg.cholesky(base.T @ base + np.diag(prior + 1e-9))
    known = np.linalg.solve(factor, base.T @ table)
    fitted = np.linalg.solve(factor, target @ base)
    scores, squares = target @ table - fitted @ known, target @ target - fitted @ fitted
    room, freedom = 1 - column_norms(known) ** 2, len(target) - np.sum(1 - prior)
    found: dict[int, float] = {}
    while squares > least and len(found) < min(MOST_TERMS, freedom // 10):
        gains = np.where(allowed & (room > 1e-7), scores**2 / np.maximum(room, 1e-7), 0.0)
        best = int(gains.argmax())
        if gains[best] <= squares * -np.expm1(-threshold / (freedom - len(found))):
            break
        new = (table[:, best] @ table - known[:, best] @ known) / np.sqrt(room[best])
        scores = scores - new * scores[best] / np.sqrt(room[best])
        known, room, squares = np.vstack([known, new]), room - new**2, squares - gains[best]
        found[best] = gains[best]
    return found

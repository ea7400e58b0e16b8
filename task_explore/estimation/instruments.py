"""Instrumental variables: an estimate of A that sensor noise does not bias.

With measured states y = x + v and F = d x_next / d x, the residual of step t is
w(t) + v(t+1) - F v(t). It shares v(t) with the features, through y(t) and through any input that
reacts to y(t), and that biases least squares. It is independent of everything before step t.

So the instruments are the features of the two steps before, their running average, and the part
of the present features that is left after regression on the noisy states and that past. Of the
data, only the surprise in the noisy states is given up; this holds in closed loop too.
"""

import numpy as np

from task_explore.estimation.data import Mask, Rows
from task_explore.estimation.linear import reduce_rows, span
from task_explore.estimation.noise import SensorNoise, whiten
from task_explore.estimation.regression import Information, LeastSquares
from task_explore.records import Array
from task_explore.task.task import Task

AVERAGING = 0.8  # per step: how much of the running average is kept
LEAST_SHARE = 0.02


class Instrumented(LeastSquares):
    """The residuals' correlation only weights the instruments: a wrong value adds no bias."""

    def __init__(self, task: Task, sensor: SensorNoise, delay: int) -> None:
        super().__init__(task)
        n_phi, n_x = self.n_phi, len(task.states)
        self._noisy = noisy = sensor.noisy
        self._correlation = sensor.correlation[self.learned, None]
        # A delayed input was chosen before the present measurement.
        self._safe_inputs = len(task.inputs) if delay else 0
        self._with_states = 3 * (n_phi + len(task.known_states)) + self._safe_inputs + n_x
        self._safe = self._with_states - np.count_nonzero(noisy)
        width = self._with_states + n_phi
        self._joint = np.zeros((width + n_x,) * 2)  # factor of [instruments, targets]
        self._differences = np.zeros((width, width))  # factor of the instruments' differences

    def instruments(self, rows: Rows) -> Array:
        """[two steps' past, its average, delayed inputs, clean states, noisy states, features].

        Only the combinations that `information` forms are uncorrelated with the residuals. With two
        steps a smooth input is predictable, and is not mistaken for a reaction to the state.
        """
        before = np.roll(rows.table, 1, axis=0)
        known_next = (rows.states - before[:, self.n_phi :])[:, ~self.learned]
        past = np.concatenate([before[:, : self.n_phi], known_next], axis=1) * rows.follows[:, None]
        has_past = _has_past(rows)
        average = whiten(past, has_past, AVERAGING)[0]
        states = rows.states[:, np.argsort(self._noisy, kind="stable")]
        inputs = rows.inputs[:, : self._safe_inputs]
        columns = [past, np.roll(past, 1, axis=0), average, inputs, states, rows.features]
        return np.concatenate(columns, axis=1) * has_past[:, None]

    def add(self, rows: Rows) -> None:
        super().add(rows)
        instruments = self.instruments(rows)
        targets = rows.targets * _has_past(rows)[:, None]
        self._joint = reduce_rows(self._joint, np.concatenate([instruments, targets], axis=1))
        self._differences = reduce_rows(self._differences, np.diff(instruments, axis=0, append=0))

    def information(self) -> Information:
        basis, whitening = span(self._joint[:, : len(self._differences)])
        joint = basis.T @ self._joint
        valid = self._valid_directions(joint)

        # For unit instruments Z and residuals with lag-one correlation c, the errors have the
        # covariance (1 + 2 c) I - c dZ'dZ. One rotation makes that diagonal for every state.
        differences = self._differences @ whitening @ valid
        roughness, rotation = np.linalg.eigh(differences.T @ differences)
        valid = valid @ rotation
        weights = (1 + self._correlation * (2 - np.clip(roughness, 0, 4)))[..., None] ** -0.5
        projected = valid.T @ joint[:, self._with_states :]
        tables = weights * self._tables(projected)

        unknowns = span(projected[:, : self.n_phi]).whitening
        best = np.linalg.qr(tables[..., :-1] @ unknowns)[0]
        tables = best.swapaxes(1, 2) @ tables
        solution = np.zeros((self.n_phi, len(self.learned)))
        # Where the instruments are too weak to say, least squares counts as one row.
        plain = super().information().table / np.sqrt(max(self.count, 1))
        both = np.concatenate([tables, plain], axis=1)
        moves = span(self.features).whitening
        solution[:, self.learned] = (
            moves @ (np.linalg.pinv(both[..., :-1] @ moves) @ both[..., -1:])[..., 0].T
        )
        return self._complete(tables, whitening @ valid @ (weights * best), solution)

    def _valid_directions(self, joint: Array) -> Array:
        """Orthonormal instruments, as combinations of the rows of `joint`."""
        safe, with_states = (span(joint[:, :end]).basis for end in (self._safe, self._with_states))
        inside, directions = np.linalg.eigh(with_states @ with_states.T)
        fresh = directions[:, inside < 0.5]
        # What is left of a predictable input teaches nothing, and is not quite free of the
        # noise. Keep only the directions that supply a fair share of some information.
        features = joint[:, self._with_states : self._with_states + self.n_phi]
        shares = span(np.concatenate([fresh, safe], axis=1).T @ features).basis[: fresh.shape[1]]
        share, mixes = np.linalg.eigh(shares @ shares.T)
        return np.concatenate([safe, fresh @ mixes[:, share > LEAST_SHARE]], axis=1)


def _has_past(rows: Rows) -> Mask:
    """Whether the two steps before each row are there too."""
    return rows.follows & np.roll(rows.follows, 1)

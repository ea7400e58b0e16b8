"""Whether a policy holds the system together, on the models that the data leave plausible."""

import numpy as np

from task_explore.control import lqr
from task_explore.models.dynamics import Dynamics, draw
from task_explore.records import Array
from task_explore.task.task import Task

LONG = 10  # horizons over which stability is judged
# From half of that time to all of it, a drift grows 2-fold and a free fall 4-fold.
RUNAWAY = 9.0
DOUBT = 0.3  # the share of plausible models that a policy may fail on


def plausible_matrices(dynamics: Dynamics, rng: np.random.Generator, pairs: int) -> Array:
    """(2 pairs, n_learned, n_phi): draws of A, each followed by its opposite.

    Features that the data do not excite have no meaningful spread, and stay as they are.
    """
    errors = (draw(dynamics, rng, pairs) - dynamics.matrix) * dynamics.excited
    return dynamics.matrix + np.stack([errors, -errors], axis=1).reshape(-1, *errors.shape[1:])


def runaway_state(growth: Array) -> int | None:
    """From each state's growth on each model (models, n_x), the one that runs away, if any."""
    typical = np.quantile(growth, 1 - DOUBT, axis=0, method="lower")
    fails = np.mean(growth.max(axis=1) > RUNAWAY) > DOUBT
    return int(typical.argmax()) if fails else None


def lqr_runaway_state(task: Task, dynamics: Dynamics, rng: np.random.Generator) -> int | None:
    """The state that the stationary LQR policy fails to hold, if any.

    A fit nearly always shows some small coupling from an input, and LQR will lean on it with a
    huge gain. Only the other plausible models reveal that the state is out of reach.
    """
    n_x = len(task.states)
    solution = lqr.stationary(task, lqr.transition(task, dynamics.matrix))
    if solution.unstable_state is not None:
        return solution.unstable_state
    models = np.array([lqr.transition(task, a) for a in plausible_matrices(dynamics, rng, 8)])
    closed = (models @ lqr.closing(solution.gain))[:, :n_x, :n_x]
    rates = np.abs(np.linalg.eigvals(np.nan_to_num(closed))).max(axis=1)
    if np.mean(rates > RUNAWAY ** (2 / (LONG * task.horizon))) <= DOUBT:
        return None
    # Huge gains upset every state. The cause is the one that is dearest to bring back.
    return int(np.argmax(np.diag(solution.value)[:n_x] * np.diag(dynamics.noise)))

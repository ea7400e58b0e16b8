"""The backup LQR, for a task that has no `fallback`."""

from collections.abc import Iterator

import numpy as np

from task_explore.control.lqr import closing, regulator
from task_explore.models.dynamics import Dynamics, linearise, predict, with_delay
from task_explore.records import Array
from task_explore.safety.authority import significance
from task_explore.safety.constraints import Constraints
from task_explore.task.task import Task

# Of the budget's amplitude. The weaker ones suit delays, rate limits and rough models.
_EFFORTS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.0003)
_GAIN_MARGIN, _DELAY_MARGIN = 1.5, 2


def backup_gains(
    task: Task, dynamics: Dynamics, constraints: Constraints, gently: bool
) -> Iterator[Array]:
    """Laws u = trim + gain @ (x, 1), the firmest first: LQR to the middle of the limits.

    `gently` suits a rough model: the weakest come first, and they stay near the start.
    """
    n_x, start, size = len(task.states), task.start_state, constraints.size
    spans = np.where(constraints.limited, size / 4, 3 * np.ptp(constraints.reach, axis=0))
    effort = [2 * constraints.amplitude, np.ptp(task.input_bounds, axis=0), 2 * task.max_change]
    sizes = np.concatenate([spans, np.min(effort, axis=0)])
    sizes = np.where(sizes > 0, sizes, 1.0)
    with np.errstate(all="ignore"):
        slopes = _significant_slopes(task, dynamics)
        if not task.nominal:
            slopes[:, n_x:] *= constraints.effective
        following = predict(task, dynamics, start, task.trim_input)
    if not (np.isfinite(slopes).all() and np.isfinite(following).all() and slopes[:, n_x:].any()):
        return
    # No linear law holds over half a turn. It then ignores the angle, and minds only the limits.
    turned = np.isin(task.states, task.angles) & (np.ptp(constraints.reach, axis=0) > np.pi)
    turned &= ~constraints.limited
    slopes[:, np.flatnonzero(turned)] = 0.0
    minded = np.where(constraints.limited | ~turned.any(), 1.0, 1e-6)
    # In deviations from (home, trim) over `sizes`: the cost has no linear term and no units.
    middle = constraints.middle
    home = np.clip(start, middle - size / 2, middle + size / 2) if gently else middle
    drift = following - home + slopes[:, :n_x] @ (home - start)
    rows = np.insert(slopes * sizes, n_x, drift, axis=1) / sizes[:n_x, None]
    transition = np.vstack([rows, np.eye(1, len(sizes) + 1, n_x)])
    # Sensor noise passes for damping in a fit with no memory, so the design counts on none.
    own = task.learned_rows, task.learned_rows
    transition[own] = np.maximum(transition[own], -np.inf if task.memory else 1.0)
    transition[np.flatnonzero(turned)] = 0.0
    for share in _EFFORTS[:: -1 if gently else 1]:
        weights = np.diag(np.append(minded, [share**-2] * len(task.inputs)))
        gain = regulator(transition, weights, np.zeros(len(sizes))).gain
        plant, feedback = np.delete(rows, n_x, axis=1), gain[:, :n_x]
        # This LQR ignores the delay. With more of it, and more gain, the loop must not ring up.
        delayed = _spectral_radius(
            plant, _GAIN_MARGIN * feedback, _DELAY_MARGIN * dynamics.delay + 1
        )
        if delayed <= max(_spectral_radius(plant, feedback, 0), 1) + 1e-4:
            gain *= np.outer(sizes[n_x:], np.append(1 / sizes[:n_x], 1.0))
            gain[:, -1] -= gain[:, :-1] @ home
            yield gain


def _significant_slopes(task: Task, dynamics: Dynamics) -> Array:
    """The Jacobian (n_x, n_x + n_u) at the start, without effects whose sign is still in doubt."""
    point, rows = (task.start_state, task.trim_input), task.learned_rows
    slopes = linearise(task, dynamics.matrix, *point)
    if task.memory:  # the weights of neighbouring lags mean something only together
        return slopes
    features = np.nan_to_num(task.feature_map.jacobian(*point), posinf=0.0, neginf=0.0)
    errors = np.sqrt(np.einsum("jz,ijk,kz->iz", features, dynamics.covariance, features))
    needed = 1.0 if task.nominal else significance(dynamics.transitions - len(task.features))
    still = np.eye(*slopes.shape)[rows]
    slopes[rows] = np.where(np.abs(slopes[rows] - still) < needed * errors, still, slopes[rows])
    return slopes


def destabilises(task: Task, dynamics: Dynamics, gain: Array) -> bool:
    """Whether the model grows faster under this law than under none."""
    plant = np.nan_to_num(linearise(task, dynamics.matrix, task.start_state, task.trim_input))
    held, free = (_spectral_radius(plant, share * gain[:, :-1], dynamics.delay) for share in (1, 0))
    return held > max(free, 1) + 1e-4


def _spectral_radius(plant: Array, feedback: Array, delay: int) -> float:
    """Of x' = `plant` (x, u), where u = `feedback` x acts after the delay."""
    law = np.pad(feedback, ((0, 0), (0, delay * len(feedback))))
    return float(np.abs(np.linalg.eigvals(with_delay(plant, delay) @ closing(law))).max())

"""A recovery controller from the model, for a task that has no `fallback`."""

from collections.abc import Iterator

import numpy as np

from task_explore.control.lqr import regulator
from task_explore.model import Model
from task_explore.records import Array
from task_explore.safety.room import Room

# The weaker ones suit delays, rate limits and rough models.
_EFFORTS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.0003)


def steadying_gains(model: Model, room: Room) -> Iterator[Array]:
    """Laws u = trim + gain @ (x, 1), the firmest first: LQR to the start, kept off the limits."""
    task, n_x = model.task, len(model.task.states)
    seen = np.zeros(n_x) if model.reach is None else 3 * np.ptp(model.reach, axis=0)
    effort = 2 * np.sqrt(task.power) * task.input_scale
    effort = np.min([effort, np.ptp(task.input_bounds, axis=0), 2 * task.max_change], axis=0)
    sizes = np.concatenate([np.where(room.limited, room.size / 4, seen), effort])
    sizes = np.where(sizes > 0, sizes, 1.0)
    with np.errstate(all="ignore"):
        slopes = _established_slopes(model, 1e-3 * sizes)
        following = model.predict(task.start_state, task.trim_input)
    if not (np.isfinite(slopes).all() and np.isfinite(following).all() and slopes[:, n_x:].any()):
        return
    # In deviations from (home, trim) over `sizes`: the cost has no linear term and no units.
    home = np.clip(task.start_state, room.middle - room.size / 2, room.middle + room.size / 2)
    drift = following - home + slopes[:, :n_x] @ (home - task.start_state)
    rows = np.insert(slopes * sizes, n_x, drift, axis=1) / sizes[:n_x, None]
    dynamics = np.vstack([rows, np.eye(1, len(sizes) + 1, n_x)])
    for share in _EFFORTS:
        weights = np.diag(np.where(np.arange(len(sizes)) < n_x, 1.0, share**-2))
        gain = regulator(dynamics, weights, np.zeros(len(sizes))).gain
        free, feedback = rows[:, :n_x], rows[:, n_x + 1 :] @ gain[:, :n_x]
        # LQR ignores the delay. With it, and half as much gain again, the loop must not ring up.
        if _growth(free, 1.5 * feedback, model.delay) <= max(_growth(free, feedback, 0), 1) + 1e-4:
            gain *= np.outer(sizes[n_x:], np.append(1 / sizes[:n_x], 1.0))
            gain[:, -1] -= gain[:, :-1] @ home
            yield gain


def _established_slopes(model: Model, nudges: Array) -> Array:
    """The Jacobian (n_x, n_x + n_u) at the start, without effects whose sign is still in doubt."""
    task, n_x = model.task, len(model.task.states)
    centre = np.concatenate([task.start_state, task.trim_input])
    points = centre + np.array([np.diag(nudges), -np.diag(nudges)])
    x, u = points[..., :n_x], points[..., n_x:]
    slopes, features = (np.subtract(*f(x, u)).T / (2 * nudges) for f in (model.predict, task.phi))
    errors = np.sqrt(np.einsum("jz,ijk,kz->iz", features, model.dynamics.covariance, features))
    freedom = max(model.dynamics.transitions - len(task.features), 1)
    needed = 1.0 if task.nominal else 3 + 12 / freedom
    learned, still = slopes[task.learned_rows], np.eye(*slopes.shape)[task.learned_rows]
    slopes[task.learned_rows] = np.where(np.abs(learned - still) < needed * errors, still, learned)
    return slopes


def _growth(free: Array, feedback: Array, delay: int) -> float:
    """The spectral radius of x[t + 1] = free x[t] + feedback x[t - delay]."""
    n = len(free)
    companion = np.eye(n * (delay + 1), k=-n)
    companion[:n, :n] = free
    companion[:n, -n:] += feedback
    return float(np.abs(np.linalg.eigvals(companion)).max())

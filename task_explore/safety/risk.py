"""How far the robot stays from its limits, if one input is sent and recovery follows."""

from typing import NamedTuple

import numpy as np

from task_explore.control.rollouts import limit_lanes
from task_explore.model import Model
from task_explore.models.dynamics import covariance_root, draw
from task_explore.records import Array
from task_explore.safety.room import Room
from task_explore.task.kernels import call, compiled, kernels

CLEAR = 5.0  # standard deviations that count as safe
LANES = 32

_LOOK_AHEAD = 2.5  # s, within 30 to 100 steps; longer while the robot keeps heading for a limit
_NOISE_STEPS = 128  # after these the noise repeats
_TRAVEL_ERROR = 0.03  # of a predicted motion: it stands for what the features leave out
_DRIFT_DECAY = 0.95


class Futures(NamedTuple):
    """Plausible worlds, one a lane: each with its own A, process noise and sensor noise."""

    basis_kernel: int
    fallback_kernel: int
    dt: float
    least_steps: int
    most_steps: int
    caution: float  # covers a spread that few lanes, and few data, happen to underestimate
    matrices: Array  # (n_x, n_basis, lanes)
    noise: Array  # (2, steps, n_x, lanes): of the process, and of the sensors
    drift: Array  # (n_x,): the model's error in one step, where it has lately been one-sided
    gain: Array  # (n_u, n_x + 1): an affine law added to the fallback
    inputs: Array  # (3, n_u): lowest, highest, largest change
    states: Array  # (5, n_x): lowest, highest, the same for the mean alone, least spread
    context: Array  # (1 + n_goal, lanes)


def plausible_futures(model: Model, room: Room, rng: np.random.Generator) -> Futures:
    """Draws from what `model` leaves open, with no drift and no gain."""
    task, dynamics, compiled_task = model.task, model.dynamics, kernels(model.task)
    n_x = len(task.states)
    noise = rng.standard_normal((2, _NOISE_STEPS, n_x, LANES))
    noise[0] = covariance_root(dynamics.noise) @ noise[0]
    noise[1] *= np.sqrt(dynamics.sensor_noise)[:, None]
    # A narrow feature never met is zero in all the data; a wild draw for it says nothing yet.
    unmet = (np.diag(dynamics.gram) == 0) & (task.narrow_peaks > 0)
    matrices = np.where(unmet, dynamics.matrix, draw(dynamics, rng, LANES))
    return Futures(
        compiled_task.basis,
        compiled_task.fallback,
        task.dt,
        int(np.clip(_LOOK_AHEAD / task.dt, 30, 100)) + model.delay,
        int(np.clip(2 * _LOOK_AHEAD / task.dt, 300, 2000)) + model.delay,
        1.1 + 6 / max(dynamics.transitions - len(task.features), 10),
        np.ascontiguousarray(task.basis_matrix(matrices).transpose(1, 2, 0)),
        noise,
        np.zeros(n_x),
        np.zeros((len(task.inputs), n_x + 1)),
        np.vstack([task.input_bounds, task.max_change]),
        np.vstack([room.inside(1), room.near_data(0.35), room.margin / CLEAR / 2 + 1e-300]),
        np.repeat(task.context()[:, None], LANES, axis=1),
    )


@compiled
def _recover(
    futures: Futures, point: Array, errors: Array, time: float, previous: Array, out: Array
) -> None:
    """Each lane's recovery input, from its state as the sensors give it. `errors` is reused."""
    gain, (n_x, lanes) = futures.gain, errors.shape
    for i in range(n_x):
        for lane in range(lanes):
            errors[i, lane] += point[i, lane]
    for lane in range(lanes):
        futures.context[0, lane] = time
    call(futures.fallback_kernel, lanes, errors, futures.context, out)
    for i in range(len(gain)):
        for lane in range(lanes):
            out[i, lane] += gain[i, n_x]
        for j in range(n_x):
            if gain[i, j] != 0.0:
                for lane in range(lanes):
                    out[i, lane] += gain[i, j] * errors[j, lane]
    limit_lanes(out, previous, futures.inputs[:2], futures.inputs[2])


@compiled
def look_ahead(
    futures: Futures, x: Array, time: float, queue: Array, floor: Array, out: Array
) -> int:
    """Fill `out` (steps, 4, n_x); return the steps filled, or 0 on falling below `floor`.

    `queue` (delay + 1, n_u) holds the inputs on their way, then the one sent now. For each step
    ahead, `out` gets each state's clearance of its lowest and of its highest limit in standard
    deviations, then its mean and that deviation. `floor` (steps, 2, n_x) holds clearances. Reading
    the lanes' spread as a normal distribution reaches far smaller chances than counting them could.
    """
    matrices, limits, noise = futures.matrices, futures.states, futures.noise
    n_x, n_basis, lanes = matrices.shape
    rows, n_u = queue.shape
    sent = np.empty((rows, n_u, lanes))  # a ring
    point, sensed = np.empty((n_x + n_u, lanes)), np.empty((n_x, lanes))
    basis, previous = np.empty((n_basis, lanes)), np.empty((n_u, lanes))
    runs, moves = np.zeros(n_x), np.zeros(n_x)
    for lane in range(lanes):
        for i in range(n_x):
            point[i, lane] = x[i] + noise[1, 0, i, lane]
        for i in range(n_u):
            previous[i, lane] = queue[-1, i]
            for row in range(rows):
                sent[row, i, lane] = queue[row, i]
    fading = 2.0 / lanes
    for step in range(futures.most_steps):
        sample = step % noise.shape[1]
        if step:
            for i in range(n_x):
                for lane in range(lanes):
                    sensed[i, lane] = noise[1, sample, i, lane]
            now = time + step * futures.dt
            _recover(futures, point, sensed, now, previous, sent[(step - 1) % rows])
        for i in range(n_u):
            for lane in range(lanes):
                point[n_x + i, lane] = sent[step % rows, i, lane]
        call(futures.basis_kernel, lanes, point, basis, basis)
        unsettled = step + 1 < futures.least_steps
        for i in range(n_x):
            drift = fading * futures.drift[i]
            for lane in range(lanes):
                point[i, lane] = noise[0, sample, i, lane] + drift * lane
            for j in range(n_basis):
                if matrices[i, j, 0] != 0.0 or matrices[i, j, 1] != 0.0:
                    for lane in range(lanes):
                        point[i, lane] += matrices[i, j, lane] * basis[j, lane]
            if limits[0, i] == -np.inf and limits[1, i] == np.inf:
                continue
            mean = squares = 0.0
            for lane in range(lanes):
                mean += point[i, lane]
            mean /= lanes
            for lane in range(lanes):
                squares += (point[i, lane] - mean) ** 2
            spread = futures.caution * np.sqrt(squares / (lanes - 1))
            spread = np.sqrt(spread**2 + (limits[4, i] + _TRAVEL_ERROR * abs(mean - x[i])) ** 2)
            move = mean - (out[step - 1, 2, i] if step else x[i])
            runs[i] = runs[i] + 1 if move * moves[i] > 0 else 0
            moves[i], out[step, 2, i], out[step, 3, i] = move, mean, spread
            for side in range(2):
                inwards = 1 - 2 * side
                gap = inwards * (mean - limits[side, i])
                clearance = (
                    min(gap, inwards * (mean - limits[2 + side, i]) + CLEAR * spread) / spread
                )
                out[step, side, i] = (
                    clearance if abs(clearance) < 1e100 or gap == np.inf else -1e100
                )
                if out[step, side, i] < floor[step, side, i]:
                    return 0
                if runs[i] >= step - futures.least_steps // 2:
                    unsettled |= -inwards * move * (futures.most_steps - step) > max(gap, 0.0)
        fading *= _DRIFT_DECAY
        if not unsettled:
            return step + 1
    return futures.most_steps

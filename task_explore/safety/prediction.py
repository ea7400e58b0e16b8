"""The backup-policy check: send one input, then follow the backup law, on sampled models."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from task_explore.models.compiled import advance_lanes, limit_lanes
from task_explore.models.dynamics import Dynamics, covariance_root, draw
from task_explore.records import Array
from task_explore.safety.constraints import Constraints
from task_explore.task.kernels import Stepper, call, compiled, kernels
from task_explore.task.task import Task

RISK = 5.0  # standard deviations that count as safe
MODEL_ERROR = 0.15  # of a predicted motion: it stands for what the features leave out
LANES = 32

_LOOK_AHEAD = 2.5  # s, within 30 to 100 steps; longer while the robot keeps heading for a limit
_NOISE_STEPS = 128  # after these the noise repeats
_DISTURBANCE_DECAY = 0.95  # a step


class SampledModels(NamedTuple):
    """Draws from the posterior, one a lane: each with its own A, process noise and sensor noise."""

    step_kernels: Stepper
    fallback_kernel: int
    dt: float
    least_steps: int
    most_steps: int
    deviations: float  # RISK, widened as Student's t is where the data are few
    matrices: Array  # (n_x, n_basis, lanes)
    noise: Array  # (2, steps, n_x, lanes): of the process, and of the sensors
    disturbance: Array  # (n_x,): the model's error in one step, where it has lately been one-sided
    gain: Array  # (n_u, n_x + 1): an affine law that is added to the fallback
    inputs: Array  # (3, n_u): the backup's lowest, highest and largest change
    states: Array  # (5, n_x): the lowest and highest allowed, the same as trusted, and the room
    goal: Array  # (n_goal,): the task's own, so that no goal can lead the fallback astray


def sample_models(
    task: Task, dynamics: Dynamics, constraints: Constraints, rng: np.random.Generator
) -> SampledModels:
    """With no disturbance and no gain."""
    n_x, compiled_task = len(task.states), kernels(task)
    noise = rng.standard_normal((2, _NOISE_STEPS, n_x, LANES))
    noise[0] = covariance_root(dynamics.noise) @ noise[0]
    noise[1] *= np.sqrt(dynamics.sensor_noise)[:, None]
    # A feature never met is zero in all the data; a wild draw for it says nothing yet.
    unmet = (np.diag(dynamics.gram) == 0) & (task.feature_map.local_peaks > 0)
    matrices = np.where(unmet, dynamics.matrix, draw(dynamics, rng, LANES))
    return SampledModels(
        compiled_task.step(LANES),
        compiled_task.fallback,
        task.dt,
        int(np.clip(_LOOK_AHEAD / task.dt, 30, 100)) + dynamics.delay,
        int(np.clip(2 * _LOOK_AHEAD / task.dt, 300, 2000)) + dynamics.delay,
        RISK * (1.1 + 6 / max(dynamics.transitions - len(task.features), 10)),
        np.ascontiguousarray(task.basis_matrix(matrices).transpose(1, 2, 0)),
        noise,
        np.zeros(n_x),
        np.zeros((len(task.inputs), n_x + 1)),
        np.vstack([constraints.authority, task.max_change]),
        np.vstack([constraints.bounds, constraints.trusted_states, constraints.size]),
        task.goal_values.copy(),
    )


@compiled
def _backup_lanes(models: SampledModels, sensed: Array, context: Array, out: Array) -> None:
    gain, (n_x, lanes) = models.gain, sensed.shape
    call(models.fallback_kernel, lanes, sensed, context, out)
    for i in range(len(gain)):
        for lane in range(lanes):
            out[i, lane] += gain[i, n_x]
        for j in range(n_x):
            if gain[i, j] != 0.0:
                for lane in range(lanes):
                    out[i, lane] += gain[i, j] * sensed[j, lane]


@compiled
def _moments(values: Array) -> tuple[float, float]:
    mean = squares = 0.0
    for value in values:
        mean += value
    mean /= len(values)
    for value in values:
        squares += (value - mean) ** 2
    return mean, squares / (len(values) - 1)


@compiled
def _slacks(
    models: SampledModels, x: Array, time: float, queue: Array, most: float, by_state: Array
) -> float:
    """The sum of squared slacks that the constraints need, as shares of the room; 0 is safe.

    `queue` (delay + 1, n_u) holds the inputs on their way, then the one sent now. At each step
    ahead, the lanes' mean must lie in the trust region, and the mean with its error inside the
    limits. Reading their spread as a normal distribution reaches far smaller chances than counting
    lanes could. The sum stops once it passes `most`. `by_state` (n_x,) gets its parts.
    """
    limits, noise = models.states, models.noise
    (n_x, n_basis, lanes), (rows, n_u) = models.matrices.shape, queue.shape
    sent, previous = np.empty((rows, n_u, lanes)), np.empty((n_u, lanes))  # `sent` is a ring
    point, basis = np.empty((n_x + n_u, lanes)), np.empty((n_basis, lanes))
    scratch, context = np.empty((n_x, lanes)), np.empty((1 + len(models.goal), lanes))
    means, moves, runs = x.copy(), np.zeros(n_x), np.zeros(n_x)
    for lane in range(lanes):
        for i in range(n_x):
            point[i, lane], by_state[i] = x[i] + noise[1, 0, i, lane], 0.0
        for i in range(len(models.goal)):
            context[1 + i, lane] = models.goal[i]
        for i in range(n_u):
            for row in range(rows):
                previous[i, lane] = sent[row, i, lane] = queue[row, i]
    total, fading = 0.0, 2.0 / lanes  # the lanes take from none to twice the disturbance
    for step in range(models.most_steps):
        sample = step % noise.shape[1]
        if step:
            for i in range(n_x):
                for lane in range(lanes):
                    scratch[i, lane] = point[i, lane] + noise[1, sample, i, lane]
            for lane in range(lanes):
                context[0, lane] = time + step * models.dt
            _backup_lanes(models, scratch, context, sent[(step - 1) % rows])
            limit_lanes(sent[(step - 1) % rows], previous, models.inputs[:2], models.inputs[2])
        for i in range(n_u):
            for lane in range(lanes):
                point[n_x + i, lane] = sent[step % rows, i, lane]
        for i in range(n_x):
            for lane in range(lanes):
                scratch[i, lane] = noise[0, sample, i, lane] + fading * models.disturbance[i] * lane
        advance_lanes(models.step_kernels, models.matrices, point, basis, scratch)
        fading *= _DISTURBANCE_DECAY
        unsettled = step + 1 < models.least_steps
        for i in range(n_x):
            if limits[4, i] == np.inf:
                continue
            mean, variance = _moments(point[i])
            error = models.deviations * np.sqrt(variance) + MODEL_ERROR * abs(mean - x[i])
            move = mean - means[i]
            runs[i] = runs[i] + 1 if move * moves[i] > 0 else 0
            means[i], moves[i] = mean, move
            for side in range(2):
                inwards = 1 - 2 * side
                gap = inwards * (mean - limits[side, i])
                if gap == np.inf:
                    continue
                beyond = min(inwards * (limits[2 + side, i] - mean), inwards * (x[i] - mean))
                slack = max(error - gap, beyond, 0.0) / limits[4, i]
                by_state[i] += slack**2
                total += slack**2
                if runs[i] >= step - models.least_steps // 2:
                    unsettled |= -inwards * move * (models.most_steps - step) > max(gap, 0.0)
        if total > most or not unsettled:
            break
    return total


@compiled
def violation(
    models: SampledModels, x: Array, time: float, queue: Array, most: float, by_state: Array
) -> float:
    """`_slacks`, in the worse case: inputs beyond the authority may act in full, or saturate."""
    total = _slacks(models, x, time, queue, most, by_state)
    saturated = np.minimum(np.maximum(queue, models.inputs[0]), models.inputs[1])
    if total <= most and (saturated != queue).any():
        total = max(total, _slacks(models, x, time, saturated, most, np.empty_like(x)))
    return total


@compiled
def refused(models: SampledModels, states: Array, time: float, queues: Array) -> NDArray[np.bool_]:
    """(count,): whether each of these states, with its queue, has a violation."""
    out, by_state = np.empty(len(states), np.bool_), np.empty(states.shape[1])
    for row in range(len(states)):
        out[row] = violation(models, states[row], time, queues[row], 0.0, by_state) > 0
    return out

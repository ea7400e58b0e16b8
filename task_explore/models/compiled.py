"""One step of `rollout.py` in Numba, on lanes: arrays whose last axis runs over episodes."""

from task_explore.models.rollout import FARTHEST
from task_explore.records import Array
from task_explore.task.kernels import Stepper, call, compiled


@compiled
def limit_lanes(inputs: Array, previous: Array, bounds: Array, max_change: Array) -> None:
    """Apply rate limits, then the box, to (n_u, lanes). An undefined input repeats the last."""
    for i in range(inputs.shape[0]):
        for lane in range(inputs.shape[1]):
            last, value = previous[i, lane], inputs[i, lane]
            value = value if value == value else last
            value = min(max(value, last - max_change[i]), last + max_change[i])
            inputs[i, lane] = previous[i, lane] = min(max(value, bounds[0, i]), bounds[1, i])


@compiled
def advance_lanes(
    stepper: Stepper, matrices: Array, point: Array, basis: Array, noise: Array
) -> None:
    """Move the states in `point` (n_x + n_u, lanes) on, under the acting inputs below them.

    `stepper` is `Kernels.step(lanes)`. `matrices` (n_x, n_basis, lanes) holds each lane's basis
    matrix, and `noise` (n_x, lanes) is added. `basis` (n_basis, lanes) is scratch.
    """
    n_x, _, lanes = matrices.shape
    call(stepper.basis_kernel, lanes, point, basis, basis)
    for i in range(n_x):
        known = stepper.known[i]
        if known < 0:
            call(stepper.dot_kernel, lanes, basis, matrices[i], point[i])
        else:
            for lane in range(lanes):
                point[i, lane] = basis[known, lane]
    for i in range(n_x):
        for lane in range(lanes):
            value = point[i, lane] + noise[i, lane]
            point[i, lane] = value if abs(value) < FARTHEST else FARTHEST

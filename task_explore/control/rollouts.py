"""Monte Carlo episodes of a parametric policy on a model, with common, antithetic noise."""

import numpy as np

from task_explore.control.stability import plausible_matrices
from task_explore.models.compiled import advance_lanes, limit_lanes
from task_explore.models.dynamics import Dynamics, covariance_root
from task_explore.models.rollout import FARTHEST
from task_explore.records import Array
from task_explore.task.kernels import call, compiled, kernels
from task_explore.task.task import Task

LANES = 16
HIGHEST_COST = 1e100


@compiled
def _run(
    addresses: tuple[int, int, int, int],
    matrices: Array,
    extras: Array,
    start: Array,
    limits: tuple[Array, Array],
    dt: float,
    noise: Array,
    errors: Array,
    visited: Array,
) -> Array:
    policy_kernel, cost_kernel = addresses[2:]
    blocks, steps, n_x, _ = noise.shape
    n_z, n_basis = len(start), matrices.shape[2]
    costs = np.zeros((max(len(matrices), len(extras)), blocks * LANES))
    point, extra = np.empty((n_z, LANES)), np.empty((extras.shape[1], LANES))
    basis, cost = np.empty((n_basis, LANES)), np.empty(LANES)
    inputs, previous = point[n_x:], np.empty((n_z - n_x, LANES))
    drawn = np.empty((n_x, n_basis, LANES))
    for case in range(len(costs)):
        matrix = matrices[case % len(matrices)]
        for i in range(len(extra)):
            extra[i] = extras[case % len(extras), i]
        for block in range(blocks):
            error = errors[block % len(errors)]
            for i in range(n_x):
                for j in range(n_basis):
                    for lane in range(LANES):
                        drawn[i, j, lane] = matrix[i, j] + error[i, j, lane]
            for i in range(n_z):
                point[i] = start[i]
            for i in range(n_z - n_x):
                previous[i] = start[n_x + i]
            for step in range(steps):
                extra[0] = step * dt
                call(policy_kernel, LANES, point, extra, inputs)
                limit_lanes(inputs, previous, limits[0], limits[1])
                call(cost_kernel, LANES, point, extra, cost)
                for lane in range(LANES):
                    bounded = cost[lane] if abs(cost[lane]) < HIGHEST_COST else HIGHEST_COST
                    costs[case, block * LANES + lane] += bounded
                if len(visited):
                    for i in range(n_z):
                        for lane in range(LANES):
                            visited[block * LANES + lane, step, i] = point[i, lane]
                advance_lanes(addresses[:2], drawn, point, basis, noise[block, step])
    return costs


def episode_work(task: Task) -> float:
    """Roughly the seconds that one simulated episode takes.

    Effort is budgeted by this count and never by a clock, so results repeat on any machine.
    """
    return task.horizon * kernels(task).step_nanoseconds * 1e-9


def model_errors(task: Task, dynamics: Dynamics, rng: np.random.Generator, blocks: int) -> Array:
    """(blocks, n_x, n_basis, LANES): plausible errors in A."""
    matrices = task.basis_matrix(plausible_matrices(dynamics, rng, blocks * LANES // 2))
    errors = (matrices - task.basis_matrix(dynamics.matrix)).reshape(blocks, LANES, -1)
    return np.ascontiguousarray(errors.swapaxes(1, 2)).reshape(blocks, *matrices.shape[1:], LANES)


class Rollouts:
    """A fixed set of noise sequences, on which any policy and model can be tried.

    With `errors` from `model_errors`, each episode also has its own error in A.
    """

    def __init__(
        self,
        task: Task,
        matrix: Array,
        noise: Array,
        rng: np.random.Generator,
        count: float,
        steps: int | None = None,
        errors: Array | None = None,
    ) -> None:
        self.task, self.matrix = task, matrix
        if errors is None:
            errors = np.zeros((1, len(task.states), len(task.basis), LANES))
        self._errors = errors
        shape = max(1, int(count) // LANES), steps or task.horizon, len(task.states), LANES // 2
        half = covariance_root(noise) @ rng.standard_normal(shape)
        # (blocks, steps, n_x, LANES); lanes 2i and 2i + 1 are opposites.
        self.noise = np.stack([half, -half], axis=-1).reshape(*shape[:-1], LANES)
        self.count = shape[0] * LANES

    def costs(self, parameters: Array, matrices: Array | None = None) -> Array:
        """(cases, count). `parameters` and `matrices` each hold one case or all of them."""
        return self._run(parameters, matrices, np.empty((0, 0, 0)))

    def mean_costs(self, parameters: Array) -> Array:
        """(cases,)."""
        return self.costs(parameters).mean(axis=1)

    def visited(self, parameters: Array) -> tuple[Array, Array]:
        """The states (count, steps, n_x) and inputs (count, steps, n_u) under one policy."""
        n_x = len(self.task.states)
        points = np.empty((self.count, self.noise.shape[1], n_x + len(self.task.inputs)))
        self._run(parameters, None, points)
        return points[..., :n_x], points[..., n_x:]

    def growth(self, parameters: Array) -> Array:
        """(count, n_x): how far each state strays in an episode's second half, over its first."""
        sizes = np.abs(self.visited(parameters)[0] - self.task.start_state)
        earlier, later = (half.max(axis=1) for half in np.array_split(sizes, 2, axis=1))
        # A state that overflowed grew the faster the more steps it spent there.
        lost = (sizes >= FARTHEST / 2).sum(axis=1)
        return np.where(lost, FARTHEST * lost, later / (earlier + 1e-9))

    def _run(self, parameters: Array, matrices: Array | None, visited: Array) -> Array:
        task = self.task
        parameters = np.atleast_2d(parameters)
        context = task.context(np.zeros(len(parameters)))
        return _run(
            kernels(task).step(LANES) + kernels(task).closed_loop(LANES),
            task.basis_matrix(self.matrix[None] if matrices is None else matrices),
            np.ascontiguousarray(np.hstack([context, parameters])),
            np.concatenate([task.start_state, task.trim_input]),
            (task.input_bounds, task.max_change),
            task.dt,
            self.noise,
            self._errors,
            visited,
        )

"""Monte Carlo episodes of a parametric policy on a model, with common, antithetic noise.

This is `models/rollout.py` compiled, with `Policy`'s predictor for a delay.
"""

from typing import NamedTuple

import numpy as np

from task_explore.control.dense import copy_rows
from task_explore.control.soft_limits import penalised, soft_limits
from task_explore.models.compiled import advance_lanes, limit_lanes
from task_explore.models.dynamics import Dynamics, plausible_matrices
from task_explore.models.rollout import antithetic_noise
from task_explore.records import Array
from task_explore.task.kernels import Stepper, call, compiled, kernels
from task_explore.task.ranges import draw_goals, draw_starts
from task_explore.task.task import Task

LANES = 16  # episodes that run abreast, in one block
HIGHEST_COST = 1e100


class _Setting(NamedTuple):
    step_kernels: Stepper
    law_kernel: int
    cost_kernel: int
    dt: float
    delay: int
    starts: Array  # (blocks, n_x + n_u, LANES): the state, then trim
    goals: Array  # (blocks, n_goal, LANES)
    input_bounds: Array
    max_change: Array
    soft_limits: Array  # (3, n_x)
    believed: Array  # (n_x, n_basis, LANES): what the predictor goes by
    errors: Array  # (blocks or fewer, n_x, n_basis, LANES)
    noise: Array  # (blocks, steps, n_x, LANES)
    sensor_noise: Array  # the same, or no blocks


@compiled
def _run(setting: _Setting, matrices: Array, extras: Array, visited: Array) -> Array:
    """(2, cases, episodes): the cost and the worst breach. `visited` gets (x, acting input)."""
    starts, noise, delay, soft = setting.starts, setting.noise, setting.delay, setting.soft_limits
    low, high, room = soft[0], soft[1], soft[2]
    sensors, errors, stepper = setting.sensor_noise, setting.errors, setting.step_kernels
    (blocks, steps, n_x, _), n_z, n_basis = noise.shape, starts.shape[1], matrices.shape[2]
    out = np.zeros((2, max(len(matrices), len(extras)), blocks * LANES))
    point, extra = np.empty((n_z, LANES)), np.empty((extras.shape[1], LANES))
    basis, cost, still = np.empty((n_basis, LANES)), np.empty(LANES), np.zeros((n_x, LANES))
    drawn, under_way = np.empty((n_x, n_basis, LANES)), np.empty((delay, n_z - n_x, LANES))
    states, inputs, previous = point[:n_x], point[n_x:], np.empty((n_z - n_x, LANES))
    direct = not (delay or len(sensors))
    seen = point if direct else np.empty((n_z, LANES))
    limited = [i for i in range(n_x) if low[i] > -np.inf or high[i] < np.inf]
    for case in range(out.shape[1]):
        matrix = matrices[case % len(matrices)]
        for i in range(len(extra)):
            extra[i] = extras[case % len(extras), i]
        for block in range(blocks):
            error, first = errors[block % len(errors)], block * LANES
            for i in range(n_x):
                for j in range(n_basis):
                    for lane in range(LANES):
                        drawn[i, j, lane] = matrix[i, j] + error[i, j, lane]
            copy_rows(starts[block], point)
            copy_rows(setting.goals[block], extra[1:])
            copy_rows(inputs, previous)
            for ahead in range(delay):
                copy_rows(inputs, under_way[ahead])
            for step in range(steps):
                if not direct:
                    for i in range(n_x):
                        for lane in range(LANES):
                            misread = sensors[block, step, i, lane] if len(sensors) else 0.0
                            seen[i, lane] = states[i, lane] + misread
                    for ahead in range(delay):
                        copy_rows(under_way[(step + ahead) % delay], seen[n_x:])
                        advance_lanes(stepper, setting.believed, seen, basis, still)
                extra[0] = (step + delay) * setting.dt
                call(setting.law_kernel, LANES, seen, extra, inputs)
                limit_lanes(inputs, previous, setting.input_bounds, setting.max_change)
                if delay:
                    extra[0] = step * setting.dt
                call(setting.cost_kernel, LANES, point, extra, cost)
                for lane in range(LANES):
                    bounded = cost[lane] if abs(cost[lane]) < HIGHEST_COST else HIGHEST_COST
                    out[0, case, first + lane] += bounded
                if delay:
                    copy_rows(under_way[step % delay], inputs)
                    copy_rows(previous, under_way[step % delay])
                if len(visited):
                    for i in range(n_z):
                        for lane in range(LANES):
                            visited[first + lane, step, i] = point[i, lane]
                advance_lanes(stepper, drawn, point, basis, noise[block, step])
                for i in limited:
                    for lane in range(LANES):
                        beyond = max(low[i] - point[i, lane], point[i, lane] - high[i]) / room[i]
                        out[1, case, first + lane] = max(out[1, case, first + lane], beyond)
    return out


def episode_work(task: Task, delay: int = 0) -> float:
    """Roughly the seconds that one simulated episode takes.

    Effort is budgeted by this count and never by a clock, so results repeat on any machine.
    """
    return task.horizon * kernels(task).step_nanoseconds * (1 + 0.7 * delay) * 1e-9


def model_errors(task: Task, dynamics: Dynamics, rng: np.random.Generator, blocks: int) -> Array:
    """(blocks, n_x, n_basis, LANES): plausible errors in A."""
    matrices = task.basis_matrix(plausible_matrices(dynamics, rng, blocks * LANES // 2))
    errors = (matrices - task.basis_matrix(dynamics.matrix)).reshape(blocks, LANES, -1)
    return np.ascontiguousarray(errors.swapaxes(1, 2)).reshape(blocks, *matrices.shape[1:], LANES)


class Rollouts:
    """A fixed set of noise sequences, on which any parameters and any A can be tried.

    With `errors` from `model_errors`, each episode also has its own error in A. The predictor
    for a delay keeps to the A that is `believed`, by default the model's.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        rng: np.random.Generator,
        count: float,
        steps: int | None = None,
        errors: Array | None = None,
        believed: Array | None = None,
    ) -> None:
        self.task, self.dynamics = task, dynamics
        blocks, n_x = max(1, int(count) // LANES), len(task.states)
        self.count = blocks * LANES

        def in_lanes(covariance: Array) -> Array:
            noise = antithetic_noise(covariance, rng, blocks * (steps or task.horizon), LANES // 2)
            return np.ascontiguousarray(noise.swapaxes(1, 2)).reshape(blocks, -1, n_x, LANES)

        self.noise, sensors = in_lanes(dynamics.noise), dynamics.sensor_noise
        self.sensor_noise = in_lanes(np.diag(sensors)) if sensors.any() else self.noise[:0]
        # The two of a pair have the same start and goal.
        self.starts, self.goals = (
            np.repeat(draw(task, rng, self.count // 2), 2, axis=0)
            for draw in (draw_starts, draw_goals)
        )
        points = np.hstack([self.starts, np.tile(task.trim_input, (self.count, 1))])
        believed = believed if believed is not None and dynamics.delay else dynamics.matrix
        self._setting = _Setting(
            kernels(task).step(LANES),
            *kernels(task).closed_loop(LANES),
            task.dt,
            dynamics.delay,
            points.reshape(blocks, LANES, -1).swapaxes(1, 2).copy(),
            self.goals.reshape(blocks, LANES, -1).swapaxes(1, 2).copy(),
            task.input_bounds,
            task.max_change,
            soft_limits(task),
            np.repeat(task.basis_matrix(believed)[..., None], LANES, axis=-1),
            np.zeros((1, n_x, len(task.basis), LANES)) if errors is None else errors,
            self.noise,
            self.sensor_noise,
        )

    def costs(self, parameters: Array, matrices: Array | None = None) -> Array:
        """(cases, count). `parameters` and `matrices` each hold one case or all of them."""
        return self._run(parameters, matrices)[0]

    def mean_costs(self, parameters: Array) -> Array:
        """(cases,)."""
        return self.costs(parameters).mean(axis=1)

    def penalised_costs(self, parameters: Array) -> Array:
        """(cases,): the mean costs, with the price of passing the state limits."""
        return penalised(*self._run(parameters))

    def visited(self, parameters: Array) -> tuple[Array, Array]:
        """The states (count, steps, n_x) and acting inputs (count, steps, n_u) of one policy."""
        n_x = len(self.task.states)
        points = np.empty((self.count, self.noise.shape[1], n_x + len(self.task.inputs)))
        self._run(parameters, None, points)
        return points[..., :n_x], points[..., n_x:]

    def _run(
        self, parameters: Array, matrices: Array | None = None, visited: Array | None = None
    ) -> Array:
        task, parameters = self.task, np.atleast_2d(parameters)
        return _run(
            self._setting,
            task.basis_matrix(self.dynamics.matrix[None] if matrices is None else matrices),
            np.ascontiguousarray(np.hstack([task.context(np.zeros(len(parameters))), parameters])),
            np.empty((0, 0, 0)) if visited is None else visited,
        )

"""The model-task Hessian of a parametric policy: Hs = J_Ak J_kk^+ J_kA at the optimum k.

Derivatives along each episode's path miss the curvature that jumps and narrow features add.
Where a task has those, differences with wide steps on common noise take their place.

With a delay, A moves in the plant and not in the predictor. That counts the part of a wrong
prediction which a change of the parameters could mimic.
"""

import numpy as np

from task_explore.control.rollouts import Rollouts, episode_work
from task_explore.control.search import parameter_range
from task_explore.control.torch_rollouts import cost_gradients
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

_RISES = (1e-4, 0.05)  # of the cost: the least and the most that a step in the parameters climbs
_PUSH = 0.2  # noise deviations a step: the furthest that a move of A pushes a state
_LEAST_SPREAD = 0.2  # nearly collinear features move no further than this much spread asks
_BEND = 0.15  # of the cost: how far from linear a move of A may take it


def parametric_hessian_root(
    task: Task,
    dynamics: Dynamics,
    parameters: Array,
    rng: np.random.Generator,
    effort: float,
) -> Array:
    """(n_learned * n_phi, rank): Hs is this times its transpose. `effort` is roughly seconds."""
    matrix, episodes = dynamics.matrix, effort / episode_work(task, dynamics.delay)
    probes = Rollouts(task, dynamics, rng, min(0.003 * episodes / len(parameters), 4096))
    steps = _parameter_steps(probes, parameters)
    if not len(steps):
        return np.zeros((matrix.size, 0))
    by_differences = episodes / (4 * len(steps) * matrix.size)  # episodes for each difference
    affordable = by_differences >= 2

    def few(count: float) -> Rollouts:
        return Rollouts(task, dynamics, rng, count)

    root = None
    with np.errstate(all="ignore"):
        if task.policy.hessian == "outer_product":
            root = _outer_product(few(min(probes.count, 64)), parameters, steps, rng)
        elif not (affordable and _is_rough(task)):
            count = min(0.01 * episodes / len(steps), 128)
            halves = [_by_autograd(few(count), parameters, steps) for _ in range(1 + affordable)]
            # Paths that fork, as at the top of a swing, make these derivatives erratic.
            if _agree(halves[0], halves[-1]):
                root = np.hstack(halves) / np.sqrt(len(halves))
        if root is None:
            episodes = min(episodes, episodes / by_differences * 8192)
            root = _by_differences(probes, parameters, steps, rng, episodes)
    return root if np.abs(root).max(initial=0) < 1e100 else root[:, :0]


def _agree(root: Array, other: Array) -> bool:
    """Whether two Hessians' diagonals are typically within a third of each other."""
    if root is other:
        return True
    first, second = np.square(root).sum(axis=1), np.square(other).sum(axis=1)
    return bool(np.median(np.abs(first - second) / (first + second + 1e-300)) < 0.15)


def _is_rough(task: Task) -> bool:
    """Whether the closed loop or the cost may jump, or has features narrower than the noise."""
    parts = task.feature_map, task.known_next, task.policy_law, task.cost_formula
    return not all(part.smooth for part in parts)


def _rises(rollouts: Rollouts, parameters: Array, steps: Array) -> Array:
    """(steps, episodes): J(k + s) + J(k - s) - 2 J(k), whose mean is s' J_kk s."""
    costs = rollouts.costs(parameters + np.vstack([steps, -steps, 0 * parameters]))
    return costs[: len(steps)] + costs[len(steps) : -1] - 2 * costs[-1]


def _sized(rollouts: Rollouts, parameters: Array, steps: Array) -> Array:
    """Each step as narrow as sampling error allows, for width is bias. A flat one is dropped."""
    low, high = parameter_range(rollouts.task, parameters)
    costs = rollouts.costs(parameters)
    least, most = 2 * np.array(_RISES) * max(abs(costs.mean()), costs.std(), 1e-300)
    for _ in range(6):
        samples = _rises(rollouts, parameters, steps)
        wanted = np.clip(6 * samples.std(axis=1) / np.sqrt(rollouts.count), least, most)
        factors = np.sqrt(wanted / np.maximum(samples.mean(axis=1), wanted / 25))
        room = 0.15 / np.abs(steps / (high - low)).max(axis=1)
        steps = steps * np.minimum(np.maximum(factors, 0.05), room)[:, None]
    return steps[_rises(rollouts, parameters, steps).mean(axis=1) > 1e-2 * least]


def _parameter_steps(rollouts: Rollouts, parameters: Array) -> Array:
    """(n, n_k): a wide step in each parameter that acts, and that no bound holds."""
    low, high = parameter_range(rollouts.task, parameters)
    free = np.minimum(parameters - low, high - parameters) > 2e-3 * (high - low)
    steps = np.diag(np.minimum(0.02 * (high - low), 0.1 * np.abs(parameters) + 2e-3 * (high - low)))
    return _sized(rollouts, parameters, steps[free]) if free.any() else steps[free]


def _whitening(curvature: Array) -> Array:
    """W, with W' W the pseudo-inverse of the curvature; flat and falling directions drop out."""
    if not np.isfinite(curvature).all():
        return np.zeros((0, len(curvature)))
    scale = np.sqrt(np.abs(np.diag(curvature)) + 1e-300)
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2 / np.outer(scale, scale))
    kept = values > 1e-4
    return (vectors[:, kept] / np.sqrt(values[kept])).T / scale


def _by_autograd(rollouts: Rollouts, parameters: Array, steps: Array) -> Array:
    in_parameters, in_matrix = cost_gradients(rollouts, parameters + np.vstack([steps, -steps]))
    curvature, mixed = (
        (gradient[: len(steps)] - gradient[len(steps) :]) / 2
        for gradient in (in_parameters @ steps.T, in_matrix)
    )
    return (_whitening(curvature) @ mixed).T


def _curvature(rollouts: Rollouts, parameters: Array, steps: Array) -> Array:
    """s_i' J_kk s_j."""
    first, second = np.triu_indices(len(steps), 1)
    sums, differences = (steps[first] + steps[second]) / 2, (steps[first] - steps[second]) / 2
    rises = _rises(rollouts, parameters, np.vstack([steps, sums, differences])).mean(axis=1)
    curvature = np.diag(rises[: len(steps)])
    across = np.subtract(*np.split(rises[len(steps) :], 2))
    curvature[first, second] = curvature[second, first] = across
    return curvature


def _by_differences(
    probes: Rollouts,
    parameters: Array,
    steps: Array,
    rng: np.random.Generator,
    episodes: float,
) -> Array:
    task, dynamics, matrix = probes.task, probes.dynamics, probes.dynamics.matrix

    def sample(share: float, cases: int) -> Rollouts:
        return Rollouts(task, dynamics, rng, min(share * episodes / cases, 32768))

    # Steps along the valley's own axes keep its flat floor from drowning in its steep walls.
    curvature = _curvature(sample(0.07, 2 * len(steps) ** 2), parameters, steps)
    axes = np.linalg.eigh(np.nan_to_num(curvature))[1].T
    steps = _sized(probes, parameters, axes @ steps)
    if not len(steps):
        return np.zeros((matrix.size, 0))

    states, inputs = probes.visited(parameters)
    directions, back = _feature_directions(task, states, inputs)
    if not len(directions):
        return np.zeros((matrix.size, 0))
    motion = np.sqrt(np.mean(np.diff(states, axis=1) ** 2, axis=(0, 1)))
    units = np.maximum(np.sqrt(np.diag(dynamics.noise)), 5e-3 * motion + 1e-12)[task.learned_rows]

    few, many = sample(0.02, 2 * matrix.size), sample(0.7, 4 * len(steps) * matrix.size)
    level = few.mean_costs(parameters)[0]
    mixed = np.empty((len(matrix), len(directions), len(steps)))
    for row, unit in enumerate(units):
        moves = np.zeros((len(directions), *matrix.shape))
        moves[:, row] = directions
        # Wide moves have less sampling error, but must stay nearly linear.
        pushes, bent = np.full(len(moves), _PUSH * unit), np.arange(len(moves))
        for _ in range(20):
            ends = few.costs(parameters, _both_ways(matrix, moves[bent], pushes[bent])).mean(axis=1)
            bent = bent[np.abs(ends.reshape(2, -1).mean(axis=0) - level) > _BEND * abs(level)]
            if not len(bent):
                break
            pushes[bent] *= 0.4
        models = _both_ways(matrix, moves, pushes)
        for index, step in enumerate(steps):
            up, down = many.costs(parameters + step, models), many.costs(parameters - step, models)
            samples = np.subtract(*np.split(up - down, 2))
            slopes = _shrunk_mean((samples[:, ::2] + samples[:, 1::2]) / 2)
            # Past the edge of stability a difference says nothing about the slope.
            mixed[row, :, index] = np.clip(slopes, -abs(level), abs(level)) / (4 * pushes)
    in_entries = back @ mixed
    curvature = _curvature(sample(0.12, 2 * len(steps) ** 2), parameters, steps)
    return in_entries.reshape(matrix.size, -1) @ _whitening(curvature).T


def _feature_directions(task: Task, states: Array, inputs: Array) -> tuple[Array, Array]:
    """Moves (n, n_phi) of a row of A that push by about 1 under the policy, and their inverse.

    They are uncorrelated there, so sampling errors do not cancel large terms. A mixture of
    features that the policy holds at zero still counts: a change of policy wakes it.
    """
    features = np.nan_to_num(task.phi(states, inputs)).reshape(-1, len(task.features))
    features = features.clip(-1e50, 1e50)
    sizes = np.sqrt(np.mean(features**2, axis=0))
    # The far tail of a narrow feature would need so large a move that its peak would swamp all.
    met = sizes > np.maximum(1e-3 * task.feature_map.local_peaks, 1e-100)
    scaled = features[:, met] / sizes[met]
    variances, mixtures = np.linalg.eigh(scaled.T @ scaled / len(features))
    spreads = np.sqrt(np.maximum(variances, _LEAST_SPREAD**2))
    forth, back = np.zeros((2, len(sizes), len(spreads)))
    forth[met] = mixtures / spreads / sizes[met, None]
    back[met] = mixtures * spreads * sizes[met, None]
    return forth.T, back


def _both_ways(matrix: Array, moves: Array, pushes: Array) -> Array:
    moves = moves * pushes[:, None, None]
    return matrix + np.concatenate([moves, -moves])


def _shrunk_mean(samples: Array) -> Array:
    """Row means, less what sampling error would add to their squares in Hs."""
    mean = samples.mean(axis=1)
    error = samples.var(axis=1, ddof=1) / samples.shape[1]
    return np.sign(mean) * np.sqrt(np.maximum(mean**2 - 1.5 * error, 0.0))


def _outer_product(
    rollouts: Rollouts, parameters: Array, steps: Array, rng: np.random.Generator
) -> Array:
    """G, the gradient in the model of the cost of a softmin over sampled policies."""
    samples = parameters + rng.standard_normal((32, len(steps))) @ steps
    costs = rollouts.mean_costs(samples)
    temperature = np.median(costs) - costs.min() + 1e-300
    weights = np.exp((costs.min() - costs) / temperature)
    weights /= weights.sum()
    blended = weights @ samples
    in_parameters, in_matrix = cost_gradients(rollouts, np.vstack([blended, samples]))
    pulls = weights * ((samples - blended) @ in_parameters[0]) / temperature
    return -(pulls @ np.nan_to_num(in_matrix[1:]))[:, None]

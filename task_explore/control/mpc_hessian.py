"""The model-task Hessian of MPC, in the notation of `ilqr.py`.

At a state that the closed loop visits, an error e in A shifts the gradient of Q in the first input
by r, and so costs r' Q_uu^-1 r / 2 (Gauss-Newton). Let dz be the plan's response to a change of
that input, and V and g the Hessian and the gradient of the cost to go at the next stage. Then

    r = sum over the stages of  (V ds_next)' e phi + g' e (dphi/dz) dz,

which is linear in e: each visit gives columns of the Hessian's root. Inputs at a limit give none.
With a delay, the error of the predicted state counts too.
"""

import numpy as np

from task_explore.control.costs import sampled_episodes
from task_explore.control.lqr_hessian import pivoted_root
from task_explore.control.receding import MpcPolicy
from task_explore.models.dynamics import linearise
from task_explore.records import Array
from task_explore.task.ranges import typical_goals

_COLUMNS = 512  # at full effort
_EPISODES = 16
_FADED = 1e-3  # of its largest: a response is followed into the tail until it has fallen to this


def mpc_hessian_root(policy: MpcPolicy, rng: np.random.Generator, effort: float) -> Array:
    """(n_learned * n_phi, rank): Hs is this times its transpose."""
    task, dynamics, goals = policy.task, policy.dynamics, typical_goals(policy.task, 4)
    episodes = 2 * max(int(_EPISODES * max(effort, 0.5) / len(goals) / 2), 1)
    wanted = _COLUMNS * max(effort, 0.3) / len(task.inputs)
    stride = int(np.ceil(len(goals) * episodes * task.horizon / wanted))
    visits: dict[tuple[int, int], tuple[Array, ...]] = {}  # by step and robot

    def watch(step: int) -> None:
        for robot in range(-step % stride, episodes, stride):
            if visit := _local_problem(policy, robot):
                visits[step, robot] = visit

    columns = []
    for goal in goals:
        visits.clear()
        path = sampled_episodes(task, dynamics, policy, rng, episodes, goal, watch)
        if not visits:
            continue
        with np.errstate(all="ignore"):
            found, pull = _columns(policy, *map(np.array, zip(*visits.values(), strict=True)))
            # The prediction follows the same steps as the robot is about to.
            steps, robots = np.transpose(list(visits))
            for ahead in reversed(range(dynamics.delay)):
                at = np.minimum(steps + ahead, task.horizon - 1), robots
                x, u = path.states[at], path.acting[at]
                found += pull[:, :, task.learned_rows, None] * task.phi(x, u)[:, None, None]
                pull = pull @ linearise(task, dynamics.matrix, x, u)[..., : len(task.states)]
        columns.append(found.reshape(-1, dynamics.matrix.size))
    rows = np.vstack([np.zeros((0, dynamics.matrix.size)), *columns])
    sizes = np.abs(rows).max(axis=1, initial=0.0)
    root = rows[(sizes > 0) & (sizes < 1e50)].T * np.sqrt(stride / (len(goals) * episodes))
    return pivoted_root(root @ root.T) if root.shape[1] > len(root) else root


def _local_problem(policy: MpcPolicy, robot: int) -> tuple[Array, ...] | None:
    """A robot's plan, its Jacobians and values, and input changes du with du' Q_uu du = I."""
    optimiser, work = policy.optimiser, policy.optimiser.work
    if policy.plan(robot).cost == np.inf:
        return None
    plan = optimiser.held(policy.plan(robot).copy(), 1)
    free, n_s = np.flatnonzero(work.held == 0), optimiser.n_s
    if not len(free):
        return None
    changes = np.zeros((len(work.held), len(work.held)))
    values, vectors = np.linalg.eigh(work.form[n_s + free[:, None], n_s + free])
    changes[free, : len(free)] = vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1]))
    return plan.stages, work.jacobians.transpose(2, 0, 1).copy(), work.values.copy(), changes


def _columns(
    policy: MpcPolicy, plans: Array, jacobians: Array, values: Array, changes: Array
) -> tuple[Array, Array]:
    """r (visits, n_u, n_learned, n_phi), and its gradient (visits, n_u, n_x) in the first state."""
    task, first, n_s = policy.task, policy.optimiser.first, policy.optimiser.n_s
    last, rows = plans.shape[1] - 1, first + task.learned_rows
    responses = [np.concatenate([np.zeros((len(plans), n_s, changes.shape[2])), changes], axis=1)]
    following, largest = [], 0.0
    for step in range(20 * last):
        ds = jacobians[:, min(step, last)] @ responses[-1]
        largest = np.maximum(largest, sizes := np.abs(ds).sum(axis=2))
        following.append(ds)
        responses.append(np.concatenate([ds, plans[:, min(step + 1, last), 1:, :n_s] @ ds], axis=1))
        if step >= last and np.mean(sizes > _FADED * largest) < 0.1:
            break
    # Every later step has the last stage's terms, so their responses add up.
    dz, ds = (
        np.stack([*part[:last], np.sum(part[last:], axis=0)], axis=1)
        for part in (responses, following)
    )
    values = values[:, np.minimum(np.arange(1, last + 2), last)]
    pushes = (values[:, :, :n_s] @ ds).transpose(0, 3, 2, 1)  # (visits, n_u, n_s, stages)
    z, dz = plans[:, :, 0, first:], dz[:, :, first:]
    features = task.phi.at(z)
    found = pushes[:, :, rows] @ features[:, None]
    slopes = values[:, :, n_s, rows].swapaxes(1, 2)
    for column in range(dz.shape[3]):
        size = 1e-6 / (np.abs(dz[..., column]).max(axis=(1, 2), keepdims=True) + 1e-300)
        found[:, column] += slopes @ (task.phi.at(z + size * dz[..., column]) - features) / size
    return found, pushes[..., 0] @ jacobians[:, 0, :, first:n_s]

"""`Rollouts` in PyTorch, for the gradient of a policy's cost in its parameters and in A."""

import numpy as np

from task_explore.control.rollouts import Rollouts
from task_explore.models.rollout import FARTHEST
from task_explore.records import Array

_VALUES_AT_ONCE = 20_000_000  # features kept for the backward pass


def cost_gradients(rollouts: Rollouts, parameters: Array) -> tuple[Array, Array]:
    """For (cases, n_k) parameters: the gradients (cases, n_k) and (cases, n_learned * n_phi).

    They follow each episode's path, and so miss what a jump in the policy adds.
    """
    task = rollouts.task
    per_case = rollouts.count * task.horizon * len(task.basis) * (1 + rollouts.dynamics.delay)
    batches = np.array_split(
        parameters, min(len(parameters) * per_case // _VALUES_AT_ONCE + 1, len(parameters))
    )
    in_parameters, in_matrix = zip(*(_gradients(rollouts, batch) for batch in batches), strict=True)
    return np.vstack(in_parameters), np.vstack(in_matrix)


def _gradients(rollouts: Rollouts, parameters: Array) -> tuple[Array, Array]:
    import torch

    task, cases, delay = rollouts.task, len(parameters), rollouts.dynamics.delay
    basis, policy, cost = (f.on_tensors for f in (task.basis, task.policy_law, task.cost_formula))
    noise, sensors = (
        torch.from_numpy(samples).permute(1, 0, 3, 2).flatten(1, 2)
        for samples in (rollouts.noise, rollouts.sensor_noise)
    )
    gains = torch.tensor(parameters[:, None], requires_grad=True)
    believed = torch.tensor(task.basis_matrix(rollouts.dynamics.matrix))
    matrices = believed.repeat(cases, 1, 1).requires_grad_()
    times = np.outer(np.arange(task.horizon + delay) * task.dt, np.ones(rollouts.count))
    contexts = torch.from_numpy(task.context(times))
    contexts[..., 1:] = torch.from_numpy(rollouts.goals)
    bounds, max_change = torch.from_numpy(task.input_bounds), torch.from_numpy(task.max_change)

    x = torch.from_numpy(rollouts.starts).expand(cases, rollouts.count, -1)
    states, sent = [], [torch.from_numpy(task.trim_input)] * (delay + 1)
    for step in range(task.horizon):
        seen = x + sensors[step] if sensors.numel() else x
        for waiting in sent[len(sent) - delay :]:
            seen = basis(seen, waiting) @ believed.T
        u = policy(seen, contexts[step + delay], gains)
        if task.rate_limits:
            u = u.clamp(sent[-1] - max_change, sent[-1] + max_change)
        states.append(x)
        sent.append(u.clamp(*bounds))
        x = (basis(x, sent[-1 - delay]) @ matrices.mT + noise[step]).clamp(-FARTHEST, FARTHEST)
    inputs, times = torch.stack(sent[delay + 1 :]), contexts[: task.horizon, None]
    total = cost(torch.stack(states), inputs, times).sum()
    in_gains, in_matrices = torch.autograd.grad(
        total / rollouts.count, (gains, matrices), materialize_grads=True
    )
    learned = in_matrices.numpy()[:, task.learned_rows, : len(task.features)]
    return in_gains.numpy()[:, 0], learned.reshape(cases, -1)

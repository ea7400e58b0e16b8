"""The gradient of a policy's cost in its parameters and in A, by PyTorch."""

import numpy as np

from task_explore.control.rollouts import FARTHEST, Rollouts
from task_explore.records import Array

_VALUES_AT_ONCE = 20_000_000  # features kept for the backward pass


def cost_gradients(rollouts: Rollouts, parameters: Array) -> tuple[Array, Array]:
    """For (cases, n_k) parameters: the gradients (cases, n_k) and (cases, n_learned * n_phi).

    They follow each episode's path, and so miss what a jump in the policy adds.
    """
    task = rollouts.task
    per_case = rollouts.count * task.horizon * len(task.basis)
    batches = np.array_split(
        parameters, min(len(parameters) * per_case // _VALUES_AT_ONCE + 1, len(parameters))
    )
    in_parameters, in_matrix = zip(*(_gradients(rollouts, batch) for batch in batches), strict=True)
    return np.vstack(in_parameters), np.vstack(in_matrix)


def _gradients(rollouts: Rollouts, parameters: Array) -> tuple[Array, Array]:
    import torch

    task, cases = rollouts.task, len(parameters)
    basis, policy, cost = (f.on_tensors for f in (task.basis, task.policy_law, task.cost_formula))
    noise = torch.from_numpy(rollouts.noise).permute(1, 0, 3, 2).flatten(1, 2)
    gains = torch.tensor(parameters[:, None], requires_grad=True)
    matrices = torch.tensor(task.basis_matrix(rollouts.matrix)).repeat(cases, 1, 1).requires_grad_()
    contexts = torch.from_numpy(task.context(np.arange(task.horizon) * task.dt))
    bounds, max_change = torch.from_numpy(task.input_bounds), torch.from_numpy(task.max_change)

    x = torch.from_numpy(task.start_state).expand(cases, rollouts.count, -1)
    u = torch.from_numpy(task.trim_input)
    states, inputs = [], []
    for step in range(task.horizon):
        wanted = policy(x, contexts[step], gains)
        u = (wanted.clamp(u - max_change, u + max_change) if task.rate_limits else wanted).clamp(
            *bounds
        )
        states.append(x)
        inputs.append(u)
        x = (basis(x, u) @ matrices.mT + noise[step]).clamp(-FARTHEST, FARTHEST)
    total = cost(torch.stack(states), torch.stack(inputs), contexts[:, None, None]).sum()
    in_gains, in_matrices = torch.autograd.grad(
        total / rollouts.count, (gains, matrices), materialize_grads=True
    )
    learned = in_matrices.numpy()[:, task.learned_rows, : len(task.features)]
    return in_gains.numpy()[:, 0], learned.reshape(cases, -1)

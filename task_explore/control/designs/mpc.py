"""`policy: mpc`: model-predictive control by iLQR, warm-started from a trajectory library."""

from dataclasses import replace
from functools import partial

import numpy as np

from task_explore.control.design import ControllerDesign, Foresight
from task_explore.control.library import Library, search
from task_explore.control.mpc_hessian import mpc_hessian_root
from task_explore.control.receding import MpcPolicy
from task_explore.control.stability import LONG, growth, runaway_state
from task_explore.models.dynamics import Dynamics, next_state, plausible_matrices
from task_explore.models.rollout import antithetic_noise, rollout
from task_explore.records import Array
from task_explore.task.ranges import draw_starts

_PAIRS = 4  # of plausible models, on which stability is judged


class Design(ControllerDesign):
    """The parameters are the library. With none, the policy makes a small one."""

    general = True
    remedy = ", and that its `limits` leave it enough"

    def accepts(self, parameters: Array) -> bool:
        return not len(parameters) or Library.from_vector(self.task, parameters) is not None

    def optimise(self, dynamics: Dynamics, rng: np.random.Generator, effort: float) -> Array:
        return search(self.task, dynamics.matrix, rng, effort).to_vector()

    def policy(self, dynamics: Dynamics, parameters: Array) -> MpcPolicy:
        library = Library.from_vector(self.task, parameters)
        library = library or search(self.task, dynamics.matrix, np.random.default_rng(0), 0.0)
        return MpcPolicy(self.task, dynamics, library)

    def foresight(self, dynamics: Dynamics, parameters: Array) -> Foresight:
        policy = self.policy(dynamics, parameters)
        policy.filters = False  # the explorer judges these plans from the state as it is measured

        def inputs(matrix: Array, x: Array, step: int, history: Array) -> Array:
            policy.dynamics = replace(dynamics, matrix=matrix)
            policy.optimiser.problem.matrix[:] = self.task.basis_matrix(matrix)
            policy(x, step, history=history)
            return policy.plan().path[:, policy.optimiser.n_s :]

        x = policy.library.paths[..., policy.optimiser.first : policy.optimiser.n_s]
        ends = np.quantile(x.min(axis=1), 0.25, axis=0), np.quantile(x.max(axis=1), 0.75, axis=0)
        return Foresight(inputs, np.array(ends))

    def hessian_root(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator, effort: float
    ) -> Array:
        return mpc_hessian_root(self.policy(dynamics, parameters), rng, effort)

    def runaway_state(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator
    ) -> int | None:
        task, policy = self.task, self.policy(dynamics, parameters)
        steps = min(LONG * task.horizon, 3 * policy.optimiser.steps)
        path = rollout(
            task,
            partial(next_state, task, plausible_matrices(dynamics, rng, _PAIRS)),
            draw_starts(task, rng, 2 * _PAIRS),
            lambda x, step, sent: policy(x, step, history=sent[-1 - dynamics.delay :]),
            steps,
            delay=dynamics.delay,
            noise=antithetic_noise(dynamics.noise, rng, steps, _PAIRS),
        )
        return runaway_state(growth(task, path.states[1:].swapaxes(0, 1)))

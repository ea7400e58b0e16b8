"""The `dynamic_oed` explorer: the published procedure, stepped once for each episode."""

import numpy as np

from task_explore.errors import UsageError
from task_explore.exploration.dynamic_oed import Minimise, Played, Procedure, Replay
from task_explore.exploration.objectives import LINEAR, Aim, random_inputs
from task_explore.exploration.policy_set import DEFAULTS, Settings, doubling_epochs
from task_explore.model import Model
from task_explore.models.dynamics import draw
from task_explore.records import Array

_SAMPLED_STEPS = 5_000  # simulated at each control step by default, in 20 to 500 sequences


def posterior_sampling(
    request: Minimise | Replay, model: Model, rng: np.random.Generator, samples: int | None
) -> Aim:
    """The policy for a request: MPC on the step cost, with a model drawn from the posterior."""
    if isinstance(request, Replay):
        return request.policy
    if samples is None:
        samples = min(max(_SAMPLED_STEPS // model.task.horizon, 20), 500)
    # One draw an episode: a new one at each step would spoil the warm start.
    drawn = draw(model.dynamics, rng, 1)[0]
    # With no data on a feature its draw is wild, and the planner would chase that, not the cost.
    matrix = np.where(model.dynamics.excited, drawn, model.matrix)
    return Aim(LINEAR, request.weight, matrix, samples)


class DynamicOedExplorer:
    """`warm_up` random episodes, then epochs of doubling length. Use one object for one run.

    Each control step takes the best of `samples` sampled input sequences; with 0 it takes
    gradient steps.
    """

    remembers = True  # its aim depends on every model that it has seen, not only on the last

    def __init__(
        self, warm_up: int = 10, samples: int | None = None, settings: Settings = DEFAULTS
    ) -> None:
        if warm_up < 0 or (samples or 0) < 0:
            raise UsageError("warm_up and samples are counts: give 0 or more")
        self._warm_up, self._samples, self._settings = warm_up, samples, settings
        self._procedure: Procedure[Array] | None = None

    def aim(self, model: Model, rng: np.random.Generator) -> Aim | Array:
        """Called with each new model. Asked again about the same episode, it answers the same."""
        if model.episodes < self._warm_up:
            self._procedure = None
            return random_inputs(model.task, rng)
        if self._procedure is None or model.episodes - self._model.episodes not in (0, 1):
            # Joining a run under way begins an epoch, with the data so far as its regulariser.
            self._model: Model = model
            self._procedure = doubling_epochs(
                lambda: self._model.task_weight, model.dynamics.gram, settings=self._settings
            )
            self._request = next(self._procedure)
        elif model.episodes > self._model.episodes:
            gram, self._model = _added(self._model.dynamics.gram, model.dynamics.gram), model
            self._request = self._procedure.send(Played(gram, self._policy))
        self._policy: Aim = posterior_sampling(self._request, model, rng, self._samples)
        return self._policy


def _added(before: Array, after: Array) -> Array:
    """The last episode's Gram matrix. A new estimate of the delay can make it look negative."""
    size = np.sqrt(np.diag(after)) + 1e-100
    scale = np.outer(size, size)
    values, vectors = np.linalg.eigh((after - before) / scale)
    return (vectors * np.maximum(values, 0.0)) @ vectors.T * scale

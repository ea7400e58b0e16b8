"""Episodes to a `Model`: the estimate, its best policy, and the model-task Hessian."""

from dataclasses import replace

import numpy as np

from task_explore.control.design import controller_design
from task_explore.errors import shorten
from task_explore.estimation.estimator import Estimator
from task_explore.exploration.pilot import limit_notes
from task_explore.model import Model, check_same_system, design_value, planning_gram
from task_explore.models.dynamics import Dynamics
from task_explore.records import Episode, random_stream
from task_explore.safety.authority import input_reach
from task_explore.task.task import Task
from task_explore.threads import one_thread

_INTERIM_EFFORT = 1 / 6  # of that for a policy to serve


@one_thread()
def assess(
    task: Task,
    dynamics: Dynamics,
    seed: int = 0,
    episodes: int = 0,
    *,
    final: bool = True,
) -> Model:
    """The model with its best policy and Hessian. Unless `final`, both are rough and quick."""
    design, rng = controller_design(task), random_stream(seed, "assessment", episodes)
    # An interim Hessian steers as many episodes as came before it, so later ones earn more.
    effort = 1.0 if final else _INTERIM_EFFORT * np.clip(np.sqrt(episodes / 64), 0.2, 1.0)
    parameters = design.optimise(dynamics, rng, effort)
    root = design.hessian_root(dynamics, parameters, rng, effort)
    unstable = design.runaway_state(dynamics, parameters, rng)
    model = Model(task, dynamics, episodes, parameters, root, unstable is None, [])
    return replace(model, notes=_notes(model, unstable))


def _notes(model: Model, unstable: int | None) -> list[str]:
    task, notes = model.task, []
    if unstable is not None:
        remedy = f"check that an input can reach it{controller_design(task).remedy}"
        notes.append(
            f"No stabilising policy was found: '{task.states[unstable]}' grows without bound on "
            f"models that fit the data. Explore for longer, {remedy}."
        )
    # An unseen feature with no sensitivity still matters if the model cannot say so yet.
    matters = (model.importance.sum(axis=0) > 1e-3) | ~model.importance.any()
    unseen = [task.features[j] for j in np.flatnonzero(matters & ~model.dynamics.excited)]
    if unseen:
        names = shorten(", ".join(f"'{name}'" for name in unseen), 300)
        notes.append(
            f"The data do not excite {names}, which the task depends on: explore for longer, "
            "raise `power` or `horizon`, widen `limits`, or start nearer to where it acts."
        )
    return notes


class Analyst:
    """Refits after every episode, and assesses the fit each time the episodes have doubled."""

    def __init__(
        self, task: Task, estimator: str | None = None, seed: int = 0, prior: Model | None = None
    ) -> None:
        if prior is not None:
            check_same_system(task, prior.task, "the prior model")
        self.task, self.seed, self.episodes = task, seed, 0
        self.estimator = Estimator(task, estimator, seed, None if prior is None else prior.dynamics)
        self._averaged = controller_design(task).hessians_averaged
        self._prior_reach = None if prior is None else prior.reach
        # The latest fits to assess, by their episodes. Each is assessed when first needed.
        self._checkpoints: dict[int, Dynamics | Model] = {}
        self._latest: dict[bool, Model] = {}
        if prior is not None or task.nominal is not None:
            self._checkpoints[0] = self.estimator.fit()

    @one_thread()
    def add(self, episode: Episode) -> None:
        """Learn from an episode, or raise `DataError` and stay as before."""
        self.estimator.add(episode)
        self.episodes += 1
        self._latest = {}
        if self.episodes.bit_count() == 1:
            self._checkpoints[self.episodes] = self.estimator.fit()
            self._checkpoints = dict(list(self._checkpoints.items())[-self._averaged :])

    @one_thread()
    def model(self, final: bool = False) -> Model:
        """The current model. Unless `final`, its policy and Hessian may be some episodes old.

        It depends on the episodes and the seed alone, not on earlier calls.
        """
        if final not in self._latest:
            dynamics = self.estimator.fit()
            if final:
                model = assess(self.task, dynamics, self.seed, self.episodes)
            else:
                model = self._interim(dynamics)
            model = replace(
                model,
                dynamics=dynamics,
                episodes=self.episodes,
                reach=self.estimator.reach(self._prior_reach),
                input_reach=input_reach(self.task, dynamics, [self.estimator.data.episode]),
            )
            if final:
                model = replace(model, notes=model.notes + self._safety_notes(model))
            self._latest[final] = model
        return self._latest[final]

    def _safety_notes(self, model: Model) -> list[str]:
        notes = limit_notes(model, self.seed)
        if model.stabilising and (objection := model.validate().objection):
            notes.append(f"The policy fails its check: {objection}.")
        return notes

    def _interim(self, dynamics: Dynamics) -> Model:
        models = []
        for episodes, entry in self._checkpoints.items():
            if isinstance(entry, Dynamics):
                entry = assess(self.task, entry, self.seed, episodes, final=False)
                self._checkpoints[episodes] = entry
            models.append(entry)
        if not models:
            start = self.task.start_parameters.copy()
            no_hessian = np.zeros((dynamics.matrix.size, 0))
            return Model(self.task, dynamics, 0, start, no_hessian, False, [])
        if len(models) == 1:
            return models[0]
        # A sampled Hessian is noisy, and an early one is of a wrong model: average them, each
        # scaled to the middle one's size, so that no outlier drowns the rest.
        gram = planning_gram(self.task, dynamics.gram)
        sizes = np.array([design_value(model.task_weight, gram) for model in models])
        usable = sizes > 0
        if not usable.any():
            return models[-1]
        shares = np.sqrt([model.episodes + 0.5 for model in models]) * usable
        weights = shares / shares.sum() * np.median(sizes[usable]) / np.where(usable, sizes, 1.0)
        roots = [np.sqrt(w) * model.hessian_root for w, model in zip(weights, models, strict=True)]
        return replace(models[-1], hessian_root=np.hstack(roots))

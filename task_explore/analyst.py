"""Episodes to a `Model`: the estimate, its best policy, and the model-task Hessian."""

from dataclasses import replace

import numpy as np

from task_explore.adaptation.forgetting import ChangePoints
from task_explore.control.design import controller_design
from task_explore.estimation.data import DataSet
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.verdict import Doubt
from task_explore.exploration.pilot import limit_notes
from task_explore.judging.judge import judge
from task_explore.model import Model, check_same_system, design_value, planning_gram
from task_explore.models.dynamics import Dynamics
from task_explore.models.memory import embedded, feature_places
from task_explore.records import Array, Episode, random_stream
from task_explore.safety.authority import input_reach
from task_explore.safety.constraints import hull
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
    if task.uses_rates:  # its policy needs the step before, though the dynamics do not
        lifted = task.lifted(1)
        full = assess(lifted, embedded(task, lifted, dynamics), seed, episodes, final=final)
        return with_memory(task, dynamics, full)
    design, rng = controller_design(task), random_stream(seed, "assessment", episodes)
    # An interim Hessian steers as many episodes as came before it, so later ones earn more.
    effort = 1.0 if final else _INTERIM_EFFORT * np.clip(np.sqrt(episodes / 64), 0.2, 1.0)
    parameters = design.optimise(dynamics, rng, effort)
    root = design.hessian_root(dynamics, parameters, rng, effort)
    unstable = design.runaway_state(dynamics, parameters, rng)
    return Model(task, dynamics, episodes, parameters, root, unstable is None, [])


def with_memory(task: Task, dynamics: Dynamics, full: Model) -> Model:
    """The model in the user's terms, around the `full` one on a lifted task."""
    root = feature_places(task, full.task) @ full.row_roots
    return replace(
        full,
        task=task,
        dynamics=dynamics,
        hessian_root=root.reshape(dynamics.matrix.size, -1 if root.size else 0),
        reach=None if full.reach is None else full.reach[:, : len(task.states)],
        lifted=full,
    )


def redesigned(model: Model, task: Task, design: bool = True) -> Model:
    """`model` under an edited task file. Unless `design`, the edits leave its policy as it is."""
    full = replace(model.full, task=task.shaped_like(model.full.task))
    if design:
        new = assess(full.task, full.dynamics, 0, full.episodes)
        full = replace(new, reach=full.reach, input_reach=full.input_reach, notes=model.notes)
        full = replace(full, judgement=model.judgement and model.judgement.for_another_policy())
    else:
        full = replace(full, notes=model.notes, judgement=model.judgement)
    if model.lifted is None:
        return full
    return with_memory(task.shaped_like(model.task), model.dynamics, full)


def estimator_for(
    task: Task, method: str | None, seed: int, prior: Model | None, robust: bool = True
) -> Estimator:
    """An estimator that counts the `prior` model, with its memory, as earlier data."""
    if prior is None:
        return Estimator(task, method, seed, robust=robust)
    plain = None if prior.task.chosen_features else prior.dynamics
    full = prior.full if prior.memory <= task.max_memory else prior
    full_prior = None if full.dynamics is plain else (full.task, full.dynamics)
    return Estimator(task, method, seed, plain, robust=robust, full_prior=full_prior)


def with_reach(model: Model, data: DataSet, reach: Array | None) -> Model:
    """An ordinary model, with how far its `data` go. `reach` is that of the measured states."""
    task = model.task
    if task.memory and reach is not None:
        reach = task.at_rest(reach, hull(data.inputs, task.trim_input))
    return replace(
        model, reach=reach, input_reach=input_reach(task, model.dynamics, [data.episode])
    )


class Analyst:
    """Refits after every episode, and assesses the fit each time the episodes have doubled."""

    def __init__(
        self, task: Task, estimator: str | None = None, seed: int = 0, prior: Model | None = None
    ) -> None:
        if prior is not None:
            check_same_system(task, prior.task, "the prior model")
        self.task, self.seed, self.episodes = task, seed, 0
        self._prior = prior
        self.estimator = estimator_for(task, estimator, seed, prior)
        # The latest fits to assess, by their episodes. Each is assessed when first needed.
        self._checkpoints: dict[int, Dynamics | Model] = {}
        self._latest: dict[bool, Model] = {}
        self.change_points = ChangePoints()
        self._checked = self.estimator.full.model_task  # that of the checkpoints
        if prior is not None or task.nominal is not None:
            self._checkpoints[0] = self.estimator.full.fitted().dynamics

    @one_thread()
    def add(self, episode: Episode, counted: bool = True) -> None:
        """Learn from an episode, or raise `DataError` and stay as before.

        One that was not exploration, such as a trial of the policy, is not `counted`.
        """
        before = (self._latest.get(False) or self._estimate()) if counted else None
        self.estimator.add(episode)
        if prior := before and self.change_points.changed(before, episode):
            self._prior = prior
            self.estimator = estimator_for(self.task, self.estimator.method, self.seed, prior)
            self.estimator.add(episode)
        self.episodes += counted
        self._latest = {}
        changed = bool(prior) or (
            self.estimator.restructures and self.estimator.full.model_task is not self._checked
        )
        if changed:
            self._checked, self._checkpoints = self.estimator.full.model_task, {}
        if changed or (counted and self.episodes.bit_count() == 1):
            self._checkpoints[self.episodes] = self.estimator.full.fitted().dynamics
            kept = controller_design(self._checked).hessians_averaged
            self._checkpoints = dict(list(self._checkpoints.items())[-kept:])

    @one_thread()
    def model(self, final: bool = False) -> Model:
        """The current model. Unless `final`, its policy and Hessian may be some episodes old.

        It depends on the episodes and the seed alone, not on earlier calls.
        """
        if final not in self._latest:
            data, dynamics, *_ = self.estimator.full.fitted(final)
            if final:
                model = assess(data.task, dynamics, self.seed, self.episodes)
            else:
                model = self._interim(data.task, dynamics)
            model = replace(model, dynamics=dynamics, episodes=self.episodes)
            model = with_reach(model, data, self._reach())
            if final:
                model = self._judged(model, data)
            if model.task.memory:
                plain = self.estimator.fitted(final)
                model = with_memory(plain.data.task, plain.dynamics, model)
            self._latest[final] = model
        return self._latest[final]

    def _estimate(self) -> Model:
        """The interim model without its policy."""

        def bare(estimator: Estimator) -> Model:
            (data, dynamics, *_), none = estimator.fitted(), np.zeros((0, 0))
            return Model(data.task, dynamics, self.episodes, none, none, False, [])

        full = bare(self.estimator.full)
        model = replace(bare(self.estimator), lifted=full) if full.task.memory else full
        return replace(model, reach=self._reach())

    def _reach(self) -> Array | None:
        return self.estimator.reach(self._prior.reach if self._prior else None)

    def _judged(self, model: Model, data: DataSet) -> Model:
        remarks = self.change_points.found[-1:] + limit_notes(model, self.seed)
        return judge(
            model,
            data,
            self.seed,
            outliers=self.estimator.outliers,
            prior=self._prior,
            doubts=[Doubt("informative", note) for note in remarks],
        )

    def _interim(self, task: Task, dynamics: Dynamics) -> Model:
        models = []
        for episodes, entry in self._checkpoints.items():
            if isinstance(entry, Dynamics):
                entry = assess(task, entry, self.seed, episodes, final=False)
                self._checkpoints[episodes] = entry
            models.append(entry)
        if not models:
            start = task.start_parameters.copy()
            no_hessian = np.zeros((dynamics.matrix.size, 0))
            return Model(task, dynamics, 0, start, no_hessian, False, [])
        if len(models) == 1:
            return models[0]
        # A sampled Hessian is noisy, and an early one is of a wrong model: average them, each
        # scaled to the middle one's size, so that no outlier drowns the rest.
        gram = planning_gram(task, dynamics.gram)
        sizes = np.array([design_value(model.task_weight, gram) for model in models])
        usable = sizes > 0
        if not usable.any():
            return models[-1]
        shares = np.sqrt([model.episodes + 0.5 for model in models]) * usable
        weights = shares / shares.sum() * np.median(sizes[usable]) / np.where(usable, sizes, 1.0)
        roots = [np.sqrt(w) * model.hessian_root for w, model in zip(weights, models, strict=True)]
        return replace(models[-1], hessian_root=np.hstack(roots))

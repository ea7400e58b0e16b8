"""Episodes to a `Model`: the estimate, its best policy, and the model-task Hessian."""

from dataclasses import replace

import numpy as np

from task_explore.control.lqr_hessian import lqr_hessian_root
from task_explore.control.stability import lqr_runaway_state
from task_explore.errors import shorten
from task_explore.estimation.estimator import Estimator
from task_explore.model import Model, check_same_system, design_value, planning_gram
from task_explore.models.dynamics import Dynamics
from task_explore.records import Episode, random_stream
from task_explore.task.task import Task
from task_explore.threads import one_thread

# Roughly the seconds for the policy search and for the Hessian of a parametric policy.
_FINAL_EFFORT = (1.5, 1.0)
_INTERIM_EFFORT = (0.25, 0.45)
_AVERAGED = 3  # sampled Hessians that exploration plans on


@one_thread()
def assess(
    task: Task,
    dynamics: Dynamics,
    seed: int = 0,
    episodes: int = 0,
    *,
    final: bool = True,
    guide: Dynamics | None = None,
) -> Model:
    """The model with its best policy and Hessian. Unless `final`, both are rough and quick.

    `guide` is a second estimate, for the global part of the policy search.
    """
    matrix, noise = dynamics.matrix, dynamics.noise
    rng = random_stream(seed, "assessment", episodes)
    if task.is_lqr:
        parameters, root = np.zeros(0), lqr_hessian_root(task, matrix, noise)
        unstable = lqr_runaway_state(task, dynamics, rng)
    else:
        from task_explore.control import search
        from task_explore.control.parametric_hessian import parametric_hessian_root

        # An interim Hessian steers as many episodes as came before it, so later ones earn more.
        share = np.clip(np.sqrt(episodes / 64), 0.2, 1.0)
        searching, differentiating = _FINAL_EFFORT if final else share * np.array(_INTERIM_EFFORT)
        parameters = search.best_parameters(task, dynamics, rng, searching, guide)
        root = parametric_hessian_root(task, matrix, noise, parameters, rng, differentiating)
        unstable = search.parametric_runaway_state(task, dynamics, parameters, rng)
    model = Model(task, dynamics, episodes, parameters, root, unstable is None, [])
    return replace(model, notes=_notes(model, unstable))


def _notes(model: Model, unstable: int | None) -> list[str]:
    task, notes = model.task, []
    if unstable is not None:
        remedy = "check that an input can reach it" + (
            "" if task.is_lqr else ", and widen the parameters' ranges or add feedback on it"
        )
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
    if not task.is_lqr:
        for (name, given), value in zip(task.parameters.items(), model.parameters, strict=True):
            low, high = given.bounds
            if given.min is None and value - low < 2e-3 * (high - low):
                notes.append(f"'{name}' ended at {low:g}, the end of its default range: set `min`.")
            if given.max is None and high - value < 2e-3 * (high - low):
                notes.append(
                    f"'{name}' ended at {high:g}, the end of its default range: set `max`."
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
        # The fit to search globally on. Least squares' small false couplings mislead a search.
        self._guide_method = self.estimator.method if task.is_lqr else "sparse"
        self._reach = None if prior is None else prior.reach
        # The latest fits to assess, by their episodes. Each is assessed when first needed.
        self._checkpoints: dict[int, Dynamics | Model] = {}
        self._latest: dict[bool, Model] = {}
        if prior is not None or task.nominal is not None:
            self._checkpoints[0] = self.estimator.fit(self._guide_method)

    @one_thread()
    def add(self, episode: Episode) -> None:
        """Learn from an episode, or raise `DataError` and stay as before."""
        self.estimator.add(episode)
        self.episodes += 1
        self._latest = {}
        visited = np.vstack([episode.states, episode.next_states])
        visited = visited[np.isfinite(visited).all(axis=1)]
        if len(visited):
            visited = visited if self._reach is None else np.vstack([visited, self._reach])
            self._reach = np.array([visited.min(axis=0), visited.max(axis=0)])
        if self.episodes.bit_count() == 1:
            kept = [] if self.task.is_lqr else list(self._checkpoints.items())[1 - _AVERAGED :]
            self._checkpoints = dict(
                [*kept, (self.episodes, self.estimator.fit(self._guide_method))]
            )

    @one_thread()
    def model(self, final: bool = False) -> Model:
        """The current model. Unless `final`, its policy and Hessian may be some episodes old.

        It depends on the episodes and the seed alone, not on earlier calls.
        """
        if final not in self._latest:
            dynamics = self.estimator.fit()
            if final:
                same = self._guide_method == self.estimator.method
                guide = dynamics if same else self.estimator.fit(self._guide_method)
                model = assess(self.task, dynamics, self.seed, self.episodes, guide=guide)
            else:
                model = self._interim(dynamics)
            model = replace(model, dynamics=dynamics, episodes=self.episodes, reach=self._reach)
            if final and self.task.limits:
                from task_explore.exploration.pilot import limit_notes

                model = replace(model, notes=model.notes + limit_notes(model, self.seed))
            self._latest[final] = model
        return self._latest[final]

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

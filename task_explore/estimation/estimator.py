"""The estimator: episodes in, `Dynamics` out."""

from dataclasses import replace
from functools import partial

import numpy as np

from task_explore.errors import DataError, UsageError, not_one_of
from task_explore.estimation import priors, sparse
from task_explore.estimation.coloured import Prewhitened
from task_explore.estimation.data import DataSet, Mask, Steps
from task_explore.estimation.fitted import Fitted, relative_error
from task_explore.estimation.linear import ROUNDING, column_norms, or_else
from task_explore.estimation.memory import Memory, fading_prior
from task_explore.estimation.posterior import Posterior, solve
from task_explore.estimation.regression import Information
from task_explore.estimation.running import RunningRegression
from task_explore.models.dynamics import Dynamics
from task_explore.models.memory import lift
from task_explore.records import Array
from task_explore.task.task import Task

ESTIMATORS = ("least_squares", "sparse")
DEFAULT_ESTIMATOR = "sparse"

LEAST_FREEDOM = 4  # fewer residuals than this say too little about the noise


class Estimator(RunningRegression):
    """Fits `x_next = A phi(x, u) + w` to all the episodes added so far.

    The result depends on the episodes, their order and the seed; not on when `fit` was called.
    Sensors' glitches are left out, unless `robust` is off. A `plain` estimator looks for no memory,
    coloured noise or automatic features. `given` is a memory and a delay that are not searched for.
    `full_prior` is a prior model with memory or automatic features, which are then kept.
    """

    def __init__(
        self,
        task: Task,
        method: str | None = None,
        seed: int = 0,
        prior: Dynamics | None = None,
        *,
        robust: bool = True,
        plain: bool = False,
        given: Memory | None = None,
        full_prior: tuple[Task, Dynamics] | None = None,
    ) -> None:
        if full_prior is not None:
            given = Memory(full_prior[0].memory, full_prior[1].delay)
        super().__init__(task, prior, robust, given, plain)
        self._full_prior = full_prior
        self._full: Estimator | None = None
        self._passed = self._passed_at = 0  # parts of `_kept` that `_full` has; and `_chosen_after`
        self._seed, self._prior = seed, prior
        self.method = DEFAULT_ESTIMATOR if method is None else method
        if self.method not in ESTIMATORS:
            raise UsageError(f"estimator {not_one_of(method, ESTIMATORS)}")
        if prior is not None and prior.matrix.shape != task.identity.shape:
            raise DataError(
                f"the prior model has {prior.matrix.shape} entries and the task "
                f"{task.identity.shape}: give a model with the same learned states and features"
            )
        self._prior_belief = None if prior is None else priors.model_belief(task, prior)
        self._expected = priors.expected_sizes(task)
        self._free = np.isnan(task.known_matrix)
        self._stated = priors.centre(task)
        self._centre = np.where(self._free, prior.matrix, self._stated) if prior else self._stated
        self._uniforms = sparse.random_numbers(seed, task.identity.shape)

    @property
    def full(self) -> "Estimator":
        """The estimator on the state with as much of its past as the data call for; or this one."""
        self._catch_up()
        if not (self._memory or self._full_prior):
            return self
        if self._full is None or self._passed_at != self._chosen_after:
            self._full = self._lifted()
            self._passed, self._passed_at = 0, self._chosen_after
        self._pass(self._kept[self._passed :], self._full)
        self._passed = len(self._kept)
        return self._full

    def _lifted(self, plain: bool = False) -> "Estimator":
        like, prior = self._full_prior or (self.task.lifted(self._memory), None)
        return self._like(self.task.shaped_like(like), prior, self._delay, plain)

    def _pass(self, parts: list[Steps], lifted: "Estimator") -> None:
        for steps in parts:
            episode = self._data.stretch(steps, self._delay + self._memory)
            lifted.add(lift(lifted.task, episode, self._delay))

    def without_memory(self) -> "Estimator":
        """This estimator, or one at the delay that suits a model with no memory better."""
        self._catch_up()
        if self._delay == self._plain_delay or self.task.automatic:
            return self
        other = self._like(self.task, self._prior, self._plain_delay, plain=True)
        other.add(self.data.episode)
        return other

    def _like(self, task: Task, prior: Dynamics | None, delay: int, plain: bool) -> "Estimator":
        """By the same method, for data whose outliers and delay have been settled here."""
        given = Memory(0, delay)
        return Estimator(
            task, self.method, self._seed, prior, robust=False, plain=plain, given=given
        )

    def _memory_helps(self) -> bool:
        if self._disputed:  # then it must win with no such features of its own
            self._pass(self._kept, lifted := self._lifted(plain=True))
        else:
            lifted = self.full
        return relative_error(lifted.fitted(), self.fitted()) < 1

    def fitted(self, final: bool = False) -> Fitted:
        """`fit`, in any automatic features. A `final` one has none that only stand for doubt."""
        self._catch_up()
        choice, data = self._choice, self.data
        if choice is None or (final and not choice.nonlinear):
            return Fitted(data, self.fit(), self.fit_to, isinstance(self._sums, Prewhitened))
        refit = partial(choice.fit, delay=self._delay)
        return Fitted(replace(data, task=choice.task), refit(data), refit)

    @property
    def model_task(self) -> Task:
        """That of `fitted()`."""
        self._catch_up()
        return self._choice.task if self._choice else self.task

    def fit_to(self, data: DataSet) -> Dynamics:
        """The model by the same method and prior for other data, such as a part of `data`."""
        other = self._like(
            self.task, self._prior, self._delay, plain=not isinstance(self._sums, Prewhitened)
        )
        other.add(data.episode)
        return other.fit()

    def fit(self) -> Dynamics:
        """The model for the episodes so far, finite whatever they lack."""
        information = self._information()
        sums, sensor, prior = self._sums, self._sensor, self._prior
        rows = self.task.learned_rows
        gram = sums.features.T @ sums.features + (0.0 if prior is None else prior.gram)
        count = sums.count + (0 if prior is None else prior.transitions)
        sizes = self._sizes(gram, count)
        noise = self._noise(information, sizes)

        table = information.table / np.sqrt(noise.diagonal())[rows, None, None]
        if self._prior_belief is not None:
            table = priors.with_belief(table, self._prior_belief)
        elif self.task.memory:
            table = np.concatenate(
                [table, fading_prior(self.task, sums.factor, sums.count)], axis=1
            )
        units = sizes.states[rows, None] / sizes.features * self._free
        posterior = from_data = solve(table, self._centre, units)
        if self.task.nominal is not None:
            widest = priors.Sizes._make(map(np.maximum, sizes, self._expected))
            belief = priors.nominal_belief(self.task, self.task.nominal.uncertainty, widest)
            posterior = solve(priors.with_belief(table, belief), self._centre, units)
        if self.method == "sparse":
            eligible = self._may_be_zero(from_data, posterior)
            shared = noise[rows[:, None], rows]
            posterior = sparse.shrink(posterior, self._stated, eligible, shared, self._uniforms)

        sensor_noise = np.zeros(len(noise))
        if sensor is not None:
            noise, sensor_noise = sensor.split(self.task, noise, posterior.mean)
        elif prior is not None and information.freedom < LEAST_FREEDOM:
            sensor_noise = prior.sensor_noise
        return Dynamics(
            matrix=posterior.mean,
            covariance=posterior.covariance,
            noise=noise,
            gram=gram,
            delay=self._delay,
            transitions=count,
            sensor_noise=sensor_noise,
            excited=np.logical_and.reduce(from_data.determined | ~self._free),
            margin=posterior.margin,
        )

    def _may_be_zero(self, from_data: Posterior, posterior: Posterior) -> Mask:
        """The entries that the sparse prior covers."""
        sums = self._sums
        scores, errors = from_data.scores(self._stated)
        squares = column_norms(sums.features) ** 2
        eligible = from_data.determined & self._free
        eligible &= sparse.tested_features(scores, self._data.input_use, squares, sums.peaks)
        if posterior is not from_data:
            # Where the nominal belief outweighs the data, a small estimate only echoes it.
            eligible &= posterior.scores(self._stated)[1] > 0.7 * errors
            eligible &= self._stated == self.task.identity
        return eligible

    def _sizes(self, gram: Array, count: int) -> priors.Sizes:
        """Sizes in the data, so that units do not matter; expected ones where there are none."""
        sums, expected, rows = self._sums, self._expected, self.task.learned_rows
        states, changes = np.zeros((2, len(expected.states)))
        states[rows] = column_norms(sums.targets[:, rows])
        changes[rows] = column_norms(sums.targets[:, rows] - sums.features @ self.task.identity.T)
        root = np.sqrt(max(sums.count, 1))
        return priors.Sizes(
            or_else(np.sqrt(np.diag(gram) / max(count, 1)), expected.features),
            or_else(states / root, expected.states),
            or_else(changes / root, expected.changes),
        )

    def _noise(self, information: Information, sizes: priors.Sizes) -> Array:
        """The residuals' covariance; with too few of them, a cautious stand-in."""
        sums = self._sums
        if information.freedom >= LEAST_FREEDOM:
            noise = information.residual
        elif self._prior is not None:
            noise = self._prior.noise
        elif sums.count:
            unexplained = sums.targets.copy()
            unexplained[:, self.task.learned_rows] -= sums.features @ self._centre.T
            noise = np.diag(column_norms(unexplained) ** 2 / sums.count)
        else:
            noise = np.diag((0.1 * sizes.changes) ** 2)
        return noise + np.diag((ROUNDING * sizes.states) ** 2)

"""Whether `informative` means that the policy costs what the model expects.

It needs `mujoco`, `gymnasium` and `pybullet`.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks._omissions import OMISSIONS, Episodes, Joint, random_joint
from benchmarks._other_plants import Rig, kuka, pendulum, rail
from benchmarks.estimation import FAMILIES, random_system
from task_explore.learner import Learner
from task_explore.model import Model
from task_explore.plants.world import load_world
from task_explore.records import Array
from task_explore.task.task import load_task
from task_explore.trials.run import Trial
from task_explore.trials.scoring import Scorer

FIRST_SEED = 1000  # lower ones were used in tuning; in the campaign, up to twice that
EPISODES, SCORED, LONG = 8, 24, 240
TOO_DEAR = 1.5  # times the expected cost


class Outcome(NamedTuple):
    verdict: str
    expected: float
    real: float  # the mean cost of a served episode, on the true states
    late: float  # the cost of as many steps at the end of a long run

    @property
    def too_dear(self) -> bool:
        return not self.real <= TOO_DEAR * self.expected

    @property
    def runs_away(self) -> bool:
        return not self.late <= 10 * self.expected


def played(
    joint: Joint, law: Callable, steps: int, count: int, rng: np.random.Generator, observe=None
) -> Array:
    """The mean cost of each step."""
    episodes, task, costs = Episodes(joint, count, rng), joint.task(), []
    x = episodes.read()
    for step in range(steps):
        u = np.reshape(law(x, step), (count, 1))
        costs.append(task.step_cost(episodes.state, u).mean())
        episodes.step(u[:, 0])
        x, before = episodes.read(), x
        if observe:
            observe(before[0], u[0], x[0])
        if np.abs(x).max() > 1e4:
            return np.full(steps, np.inf)
    return np.array(costs)


def explored(joint: Joint, seed: int) -> Learner:
    """Every fourth plant is explored by `random`."""
    learner = Learner(joint.task(), "task_driven" if seed % 4 else "random", seed=seed)
    rng = np.random.default_rng([seed, 2])
    for _ in range(EPISODES):
        played(joint, lambda x, _: learner.act(x[0]), joint.horizon, 1, rng, learner.observe)
        learner.end_episode()
    return learner


def served(joint: Joint, model: Model, seed: int) -> Outcome:
    """Episodes of `model.policy()`, and a long run of its stationary form."""
    rng, stationary = np.random.default_rng([seed, 3]), model.policy()
    real = played(joint, model.policy(), joint.horizon, SCORED, rng).sum()
    late = played(joint, lambda x, _: stationary(x), LONG, 2, rng)[-joint.horizon :].sum()
    return Outcome(model.verdict, model.expected_cost, real, late)


def report(name: str, outcomes: list[Outcome]) -> None:
    levels = Counter(each.verdict for each in outcomes)
    trusted = [each for each in outcomes if each.verdict == "informative"]
    ratios = np.quantile([each.real / each.expected for each in trusted] or [np.nan], [0.05, 0.95])
    print(
        f"{name:15} {len(outcomes):4}: {levels['informative']} informative, {levels['doubtful']} "
        f"doubtful, {levels['uninformative']} uninformative; of the informative, "
        f"{sum(each.too_dear for each in trusted)} too dear and "
        f"{sum(each.runs_away for each in trusted)} run away, real over expected "
        f"{ratios[0]:.2f} to {ratios[1]:.2f} (5% to 95%)",
        flush=True,
    )


def campaign(seeds: range) -> None:
    """For each seed, one plant that is well described and one that is not."""
    groups: dict[str, list[Outcome]] = {}
    for seed in seeds:
        for omission in None, OMISSIONS[seed % len(OMISSIONS)]:
            joint = random_joint(seed, omission)
            outcome = served(joint, explored(joint, seed).model(), seed)
            kind = "omitted" if omission else "well described"
            for name in {kind, omission or kind, f"MuJoCo, {kind}" if joint.mujoco else kind}:
                groups.setdefault(name, []).append(outcome)
            if outcome.verdict == "informative" and (outcome.too_dear or outcome.runs_away):
                print(f"  seed {seed}, {omission}: {outcome}", flush=True)
    for name, outcomes in sorted(groups.items()):
        report(name, outcomes)


def other_plant(make: Callable[[int], Rig], seed: int) -> None:
    """The verdict after a run, beside what its policy then does."""
    task, reset, step = make(seed)
    learner, costs, outside = Learner(task, seed=seed), [], 0
    for _ in range(EPISODES):
        x = reset()
        for _ in range(task.horizon):
            u = learner.act(x)
            learner.observe(x, u, x := step(u))
        learner.end_episode()
    model = learner.model()
    for _ in range(4):
        x, policy = reset(), model.policy()
        for index in range(task.horizon):
            u = policy(x, index)
            costs.append(task.step_cost(x, u))
            x = step(u)
            outside += (x != x.clip(*task.state_bounds)).any()
    print(
        f"{make.__name__}, seed {seed}: {model.verdict}; cost {model.nominal_cost:.4g} on the "
        f"model, {model.expected_cost:.4g} expected, {np.sum(costs) / 4:.4g} real; {outside} steps "
        f"outside the limits; {model.notes}",
        flush=True,
    )


def calibration(name: str, trials: int, marks: tuple[int, ...]) -> None:
    """The default estimator's predicted excess beside the true one, on a task or a family."""
    rows, scorer = [], None
    for seed in range(FIRST_SEED, FIRST_SEED + trials):
        if name in FAMILIES:
            scorer = Scorer(*random_system(name, seed))
        scorer = scorer or Scorer(task := load_task(name), load_world(task))
        with Trial(scorer.task, scorer.world, seed=seed) as trial:
            for episodes in range(1, marks[-1] + 1):
                trial.episode()
                if episodes in marks:
                    model = trial.learner.model()
                    errors = np.abs(model.matrix - scorer.truth.matrix)
                    covered = np.mean(errors < 1.645 * model.standard_errors)
                    trusted = model.verdict == "informative"
                    rows.append([scorer.excess(model), model.predicted_excess, covered, trusted])
    by_mark = np.reshape(rows, (trials, -1, 4)).transpose(1, 2, 0)
    for episodes, (true, predicted, covered, trusted) in zip(marks, by_mark, strict=True):
        ratio = predicted.mean() / true.mean()
        error = np.std(predicted - ratio * true, ddof=1) / trials**0.5 / true.mean()
        print(
            f"{name:15} {episodes} episodes, {trials} trials: excess {true.mean():.3g}, predicted "
            f"over true {ratio:.2f} +- {error:.2f}; 90% intervals cover {covered.mean():.0%}; "
            f"{trusted.sum():.0f} informative",
            flush=True,
        )


def main(quick: bool = False) -> None:
    campaign(range(2 * FIRST_SEED, 2 * FIRST_SEED + (7 if quick else 500)))
    for make in pendulum, rail, kuka:
        for seed in range(FIRST_SEED, FIRST_SEED + (1 if quick else 2)):
            other_plant(make, seed)
    calibration("drone", 2 if quick else 200, (12, 50))
    calibration("bumps", 2 if quick else 16, (25,))
    for family in FAMILIES:
        calibration(family, 2 if quick else 24, (12, 50))


if __name__ == "__main__":
    main()

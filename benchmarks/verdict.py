"""Whether `informative` means that the policy costs what the model expects.

It needs `mujoco`, `gymnasium` and `pybullet`.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks._omissions import OMISSIONS, Episodes, Joint, random_joint
from benchmarks._other_plants import Rig, kuka, pendulum, rail
from task_explore.learner import Learner
from task_explore.model import Model
from task_explore.records import Array

FIRST_SEED = 1000  # lower ones were used in tuning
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


def main(quick: bool = False) -> None:
    campaign(range(FIRST_SEED, FIRST_SEED + (7 if quick else 500)))
    for make in pendulum, rail, kuka:
        for seed in range(FIRST_SEED, FIRST_SEED + (1 if quick else 3)):
            other_plant(make, seed)


if __name__ == "__main__":
    main()

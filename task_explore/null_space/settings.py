"""The agent's options, checked once."""

from dataclasses import dataclass
from numbers import Real

from task_explore.errors import DataError, UsageError, not_one_of, shorten
from task_explore.null_space.features import checked_count

SCHEDULES = ("practical", "theorem")
ORACLES = ("least_squares", "exact", "random_walk")


@dataclass
class Settings:
    """The keywords of `NullSpaceAgent`."""

    reward_noise: float | None = None  # standard deviation; left out, it is estimated from repeats
    pooled: bool = False  # share transitions between steps, on which nothing may then depend
    bellman_error: float = 0.0  # the share by which the features may miss a backup
    schedule: str = "practical"  # or `theorem`, for the noise scales of the paper's Theorem 6
    oracle: str = ""  # left out: `least_squares`, or `exact` with the theorem
    guided: bool | None = None  # turn the noise towards untried actions, unless `theorem`
    episodes: int = 10_000  # how many the theorem's scales are made for
    reward_bound: float = 1.0  # on absolute mean rewards, for the theorem and constrained oracles
    gamma: float = 1.0  # the theorem's bound on the conditioning of any d features

    def __post_init__(self) -> None:
        theorem = self.schedule == "theorem"
        self.oracle = self.oracle or ("exact" if theorem else "least_squares")
        self.guided = not theorem if self.guided is None else self.guided
        for name, valid in (("schedule", SCHEDULES), ("oracle", ORACLES)):
            if getattr(self, name) not in valid:
                raise UsageError(f"{name} {not_one_of(getattr(self, name), valid)}")
        checked_count(self.episodes, "episodes", most=10**12)
        _check_size("reward_noise", self.reward_noise or 0.0, 0.0, 1e100)
        _check_size("bellman_error", self.bellman_error, 0.0, 0.1)
        _check_size("reward_bound", self.reward_bound, 1e-100, 1e100)
        _check_size("gamma", self.gamma, 1e-100, 1e100)

    def check_reward(self, reward: float) -> None:
        """A reward beyond the bound would be fitted wrongly by the parts that rely on it."""
        if self.schedule == "practical" and self.oracle == "least_squares":
            return
        if abs(reward) > self.reward_bound + 10 * (self.reward_noise or 0.0):
            raise DataError(
                f"the reward {reward:g} is beyond reward_bound = {self.reward_bound:g}, on which "
                "this schedule or oracle relies: raise that, or give reward_noise"
            )


def _check_size(name: str, value: float, low: float, high: float) -> None:
    if not (isinstance(value, Real) and low <= value <= high):
        raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {shorten(value)}")

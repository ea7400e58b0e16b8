"""The episode loop of the model-free learner."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from task_explore.errors import DataError
from task_explore.null_space.agent import NullSpaceAgent
from task_explore.null_space.features import checked_count
from task_explore.null_space.policy import Policy

if TYPE_CHECKING:
    from task_explore.null_space.tasks import TaskAgent

Player: TypeAlias = "NullSpaceAgent | TaskAgent"

SETTLING_EPISODES = 10  # in a row with nothing new, after which learning is over
FUTILE_EPISODES = 100  # the same, where open actions remain that seem out of reach
MOST_EPISODES = 5000


class Environment(Protocol):
    """What the agent plays against."""

    def reset(self) -> Any:
        """The first state of a new episode."""

    def step(self, action: Any) -> tuple[Any, float, bool]:
        """The next state (None if it is terminal), the reward, and whether the episode is over."""


class Played(NamedTuple):
    """One episode."""

    states: list[Any]  # in which the actions were taken
    actions: list[Any]
    reward: float  # the sum


class Outcome(NamedTuple):
    policy: Policy | None  # None where it could not be trusted
    notes: list[str]  # what the user must know


def play_episode(player: Player, environment: Environment) -> Played:
    """Play one episode, and learn from it."""
    state, states, actions, total = environment.reset(), [], [], 0.0
    for step in range(player.horizon):
        action = player.act(state, step)
        next_state, reward, over = environment.step(action)
        player.observe(state, action, reward, next_state)
        states.append(state)
        actions.append(action)
        state, total = next_state, total + reward
        if over:
            break
    player.end_episode()
    return Played(states, actions, total)


class Training:
    """A run's learning curve, and its end.

    It lasts `episodes` if given, and otherwise until nothing is left to learn, or `most`.
    A broken assumption ends it early.
    """

    def __init__(self, player: Player, episodes: int | None = None, most: int = MOST_EPISODES):
        self.player, self._fixed = player, episodes is not None
        self.limit = most if episodes is None else checked_count(episodes, "episodes", 10**6)
        self.rewards: list[float] = []
        self.ranks: list[float] = []  # means over the steps
        self.last: Played | None = None
        self.learning_episodes = 0  # up to the last one that left its steps' spans

    def record(self, played: Played) -> None:
        rank = sum(self.player.ranks) / self.player.horizon
        if not self.ranks or rank != self.ranks[-1]:
            self.learning_episodes = len(self.ranks) + 1
        self.rewards.append(played.reward)
        self.ranks.append(rank)
        self.last = played

    @property
    def settled(self) -> bool:
        """Whether exploration has ended."""
        calm = len(self.rewards) - self.learning_episodes
        return not self.player.exploring or calm >= FUTILE_EPISODES

    @property
    def finished(self) -> bool:
        if len(self.rewards) >= self.limit or self.player.diagnosis.conclusive:
            return True
        calm = len(self.rewards) - self.learning_episodes >= SETTLING_EPISODES
        return calm and self.settled and not (self._fixed or self.player.reward_noise)

    def conclude(self) -> Outcome:
        diagnosis, notes = self.player.diagnosis, []
        if diagnosis.findings:
            return Outcome(None, diagnosis.messages)
        if diagnosis.suspect:
            early = "It is too early to say that backups are linear: play more episodes."
            return Outcome(None, [early])
        if not self.settled:
            notes.append(
                f"Exploration had not ended after {len(self.rewards)} episodes: "
                "play more of them, or pool the steps if the system is time-invariant."
            )
        elif len(self.rewards) == self.learning_episodes:
            notes.append("No episode has yet tested what was learned: play more of them.")
        try:
            return Outcome(self.player.policy(), notes)
        except DataError as error:
            return Outcome(None, [f"No policy was found: {error}."] if self.settled else notes)


def train(player: Player, environment: Environment, episodes: int | None = None) -> Training:
    """Play `episodes`, or until nothing is left to learn."""
    training = Training(player, episodes)
    while not training.finished:
        training.record(play_episode(player, environment))
    return training

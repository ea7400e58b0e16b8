"""From the command line's words to a learner and something to play against."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from task_explore.errors import UsageError, shorten
from task_explore.null_space.agent import NullSpaceAgent
from task_explore.null_space.gym import GymProblem
from task_explore.null_space.problems import deep_sea
from task_explore.null_space.tasks import TaskAgent, TaskEnvironment
from task_explore.null_space.training import Environment, Training
from task_explore.plants.make import make_plant
from task_explore.plants.world import World, load_world
from task_explore.runtime.results import Settings
from task_explore.task.task import Task, load_task

COMMAND = "null-space"
NO_ROBOT = (
    "the model-free learner ignores budgets and limits, so it never drives a real robot: "
    "use the model-based learner (robot.launch.py, or `task-explore launch --robot`)"
)
_ANYWHERE = ("seed", "episodes", "pooled", "guided")
_FINITE = ("horizon", "schedule", "oracle", "reward_bound")


@dataclass(frozen=True)
class Choices:
    """The command's options. None is an option that was not given."""

    seed: int = 0
    episodes: int | None = None
    pooled: bool | None = None
    guided: bool | None = None
    world: Path | None = None
    keep_noise: bool | None = None
    horizon: int | None = None
    features: str | None = None
    slip: float | None = None
    reward_noise: float | None = None
    known_rewards: bool | None = None
    schedule: str | None = None
    oracle: str | None = None
    reward_bound: float | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def refuse_all_but(self, allowed: tuple[str, ...], problem: str) -> None:
        for name in self.given():
            if name not in allowed:
                raise UsageError(f"--{name.replace('_', '-')} does not apply to {problem}: drop it")


@dataclass(frozen=True)
class Setup:
    """A learner that is ready to start, and what its report needs."""

    name: str
    training: Training
    settings: Settings
    choices: Choices
    task: Task | None = None
    best_reward: float | None = None  # of an episode, where the problem states it


def set_up(problem: str, choices: Choices) -> tuple[Setup, Environment]:
    if problem.lower().replace("-", "_") in ("deep_sea", "deepsea"):
        return _deep_sea(choices)
    if problem.startswith("gym:"):
        return _gym(problem.removeprefix("gym:"), choices)
    return _simulated_task(problem, choices)


def task_setup(task: Task, settings: Settings, choices: Choices) -> Setup:
    agent = TaskAgent(task, choices.seed, choices.pooled, choices.guided is not False)
    training = Training(agent, choices.episodes, agent.most_episodes)
    return Setup(task.name, training, settings, choices, task)


def task_settings(world: World, choices: Choices) -> Settings:
    return _settings(choices, world.backend, world.task.source).simulating(world)


def _simulated_task(name: str, choices: Choices) -> tuple[Setup, Environment]:
    task = load_task(name)
    choices.refuse_all_but((*_ANYWHERE, "world", "keep_noise"), "a task")
    world = load_world(task, choices.world)
    plant = make_plant(task, world if choices.keep_noise else world.without_noise(), choices.seed)
    return task_setup(task, task_settings(world, choices), choices), TaskEnvironment(task, plant)


def _deep_sea(choices: Choices) -> tuple[Setup, Environment]:
    own = ("features", "slip", "reward_noise", "known_rewards")
    choices.refuse_all_but((*_ANYWHERE, *_FINITE, *own), "deep_sea")
    if choices.pooled:
        raise UsageError(
            "deep_sea differs from step to step, so it cannot be pooled: drop --pooled"
        )
    problem = deep_sea(
        choices.horizon or 10,
        choices.seed,
        choices.features or "one_hot",
        reward_noise=choices.reward_noise or 0.0,
        slip=choices.slip or 0.0,
    )
    rewards = problem.rewards if choices.known_rewards else None
    training = _training(problem.features, problem.horizon, choices, rewards)
    best = None if choices.slip else float(problem.optimal_q()[0, 0].max())
    return Setup("deep_sea", training, _settings(choices, "table"), choices, None, best), problem


def _gym(name: str, choices: Choices) -> tuple[Setup, Environment]:
    choices.refuse_all_but((*_ANYWHERE, *_FINITE), "a Gymnasium environment")
    try:
        import gymnasium
    except ModuleNotFoundError:
        raise UsageError("gym:ID needs Gymnasium: pip install gymnasium") from None
    try:
        env = gymnasium.make(name)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise UsageError(f"gym:{shorten(name)}: {error}") from None
    problem = GymProblem(env, seed=choices.seed)
    horizon = choices.horizon or (env.spec and env.spec.max_episode_steps)
    if not horizon:
        raise UsageError(f"gym:{name} has no time limit: give --horizon")
    training = _training(problem.features, horizon, choices, None)
    return Setup(name, training, _settings(choices, "gymnasium"), choices), problem


def _training(features: Any, horizon: int, choices: Choices, rewards: Any) -> Training:
    shared = (*_ANYWHERE, "schedule", "oracle", "reward_bound", "reward_noise")
    options = {name: value for name, value in choices.given().items() if name in shared}
    return Training(NullSpaceAgent(features, horizon, rewards=rewards, **options), choices.episodes)


def _settings(choices: Choices, backend: str, task: str = "") -> Settings:
    return Settings(
        command=COMMAND, backend=backend, task=task, seed=choices.seed, episodes=choices.episodes
    )

"""From the command line's words to a learner and something to play against."""

from dataclasses import dataclass
from typing import Any

from task_explore.errors import UsageError, shorten
from task_explore.null_space.agent import NullSpaceAgent
from task_explore.null_space.gym import GymProblem
from task_explore.null_space.problems import deep_sea
from task_explore.null_space.tasks import TaskAgent, TaskEnvironment
from task_explore.null_space.training import Environment, Training
from task_explore.plants.gym import make_environment
from task_explore.plants.make import make_plant
from task_explore.plants.world import World, load_world
from task_explore.runtime.results import Settings
from task_explore.task.task import Task, load_task

NO_ROBOT = (
    "the model-free learner ignores budgets and limits, so it never drives a real robot: "
    "use the model-based learner (robot.launch.py, or `task-explore launch --robot`)"
)
_ANYWHERE = ("seed", "episodes", "pooled", "guided")
_FINITE = ("horizon", "schedule", "oracle", "reward_bound")

Choices = dict[str, Any]  # the command's options that were given, and `seed`


def refuse_all_but(choices: Choices, allowed: tuple[str, ...], problem: str) -> None:
    for name in choices:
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
    agent = TaskAgent(task, choices["seed"], choices.get("pooled"), choices.get("guided", True))
    training = Training(agent, choices.get("episodes"), agent.most_episodes)
    return Setup(task.name, training, settings, choices, task)


def task_settings(world: World, choices: Choices) -> Settings:
    return _settings(choices, world.backend, world.task.source).simulating(world)


def _simulated_task(name: str, choices: Choices) -> tuple[Setup, Environment]:
    task = load_task(name)
    refuse_all_but(choices, (*_ANYWHERE, "world", "keep_noise"), "a task")
    world = load_world(task, choices.get("world"))
    simulated = world if "keep_noise" in choices else world.without_noise()
    plant = make_plant(task, simulated, choices["seed"])
    return task_setup(task, task_settings(world, choices), choices), TaskEnvironment(task, plant)


def _deep_sea(choices: Choices) -> tuple[Setup, Environment]:
    own = ("features", "slip", "reward_noise", "known_rewards")
    refuse_all_but(choices, (*_ANYWHERE, *_FINITE, *own), "deep_sea")
    if choices.get("pooled"):
        raise UsageError("deep_sea differs at each step, so it cannot be pooled: drop --pooled")
    size, features = choices.get("horizon", 10), choices.get("features", "one_hot")
    chance = {name: choices.get(name, 0.0) for name in ("reward_noise", "slip")}
    problem = deep_sea(size, choices["seed"], features, **chance)
    rewards = problem.rewards if "known_rewards" in choices else None
    training = _training(problem.features, problem.horizon, choices, rewards)
    best = None if problem.slip else float(problem.optimal_q()[0, 0].max())
    return Setup("deep_sea", training, _settings(choices, "table"), choices, None, best), problem


def _gym(name: str, choices: Choices) -> tuple[Setup, Environment]:
    refuse_all_but(choices, (*_ANYWHERE, *_FINITE), "a Gymnasium environment")
    env = make_environment(name, f"gym:{shorten(name)}: gymnasium")
    problem = GymProblem(env, seed=choices["seed"])
    horizon = choices.get("horizon") or (env.spec and env.spec.max_episode_steps)
    if not horizon:
        raise UsageError(f"gym:{name} has no time limit: give --horizon")
    training = _training(problem.features, horizon, choices, None)
    return Setup(name, training, _settings(choices, "gymnasium"), choices), problem


def _training(features: Any, horizon: int, choices: Choices, rewards: Any) -> Training:
    shared = (*_ANYWHERE, "schedule", "oracle", "reward_bound", "reward_noise")
    options = {name: value for name, value in choices.items() if name in shared}
    agent = NullSpaceAgent(features, horizon, rewards=rewards, **options)
    return Training(agent, choices.get("episodes"))


def _settings(choices: Choices, backend: str, task: str = "") -> Settings:
    seed, episodes = choices["seed"], choices.get("episodes")
    return Settings(command="null-space", backend=backend, task=task, seed=seed, episodes=episodes)

"""What a model-free run leaves behind: policy.json, summary.json and report.html."""

from pathlib import Path
from typing import Any

import numpy as np

from task_explore.files import POLICY, REPORT
from task_explore.null_space.policy import GainPolicy, Policy
from task_explore.null_space.training import Outcome, Played, Training
from task_explore.reports.model import add_gain
from task_explore.reports.page import Page, as_text
from task_explore.reports.terminal import say
from task_explore.runtime.results import save_summary
from task_explore.task.task import Task
from task_explore.trials.model_free import Setup


def write_results(
    folder: Path, setup: Setup, outcome: Outcome, served_cost: float | None = None
) -> None:
    """Write the files, and print the closing lines."""
    training, task, policy, notes = setup.training, setup.task, outcome.policy, list(outcome.notes)
    last = training.last
    if policy:
        policy.save(folder / POLICY)
    if policy and task and last:
        notes += _limit_notes(task, last)
    summary = {
        "command": setup.settings.command,
        "problem": setup.name,
        "backend": setup.settings.backend,
        "options": setup.choices,
        "episodes": len(training.rewards),
        "learning_episodes": training.learning_episodes,
        "settled": training.settled,
        "deterministic": training.player.diagnosis.deterministic,
        "linear": training.player.diagnosis.linear,
        "policy": POLICY if policy else None,
        "last_cost" if task else "last_reward": last and (-last.reward if task else last.reward),
        "served_cost": served_cost,
        "notes": notes,
        "rewards": training.rewards,
    }
    save_summary(folder, summary)
    _page(setup, summary, policy).save(folder / REPORT)
    say(*(f"{label}: {as_text(value, 7)}" for label, value in _facts(summary).items()), *notes)
    say(f"Policy: {folder / POLICY}" if policy else "No policy was saved.")
    say(f"Report: {folder / REPORT}")


def progress(training: Training) -> tuple[int, str]:
    """What the terminal shows after an episode."""
    text = f"reward {as_text(training.rewards[-1])}, mean rank {training.ranks[-1]:.1f}"
    return len(training.rewards), text


def _facts(summary: dict[str, Any]) -> dict[str, object]:
    served = {} if summary["served_cost"] is None else {"Served cost": summary["served_cost"]}
    what = "cost" if "last_cost" in summary else "reward"
    return {
        "Episodes": summary["episodes"],
        "Last episode with new features": summary["learning_episodes"],
        f"Last episode's {what}": summary[f"last_{what}"],
        **served,
    }


def _limit_notes(task: Task, last: Played) -> list[str]:
    played = np.hstack([last.states, last.actions])
    low, high = np.hstack([task.state_bounds, task.input_bounds])
    outside = np.array(task.states + task.inputs)[((played < low) | (played > high)).any(axis=0)]
    if not len(outside):
        return []
    return [
        f"Learning ignores limits, and the last episode left those of {', '.join(outside)}. "
        "The saved policy clips its inputs to theirs, so it may cost more than is shown here."
    ]


def _page(setup: Setup, summary: dict[str, Any], policy: Policy | None) -> Page:
    page = Page(
        setup.name, f"Model-free learning by null-space randomisation, {summary['backend']}"
    )
    page.facts(_facts(summary))
    for note in summary["notes"]:
        page.note(note, "warning" if policy else "bad")
    if not summary["notes"]:
        page.note(
            "Exploration has ended, with no sign of noisy dynamics or missing features.", "good"
        )
    if setup.training.last:
        _add_curves(page, setup)
    if setup.task and setup.training.last:
        _add_trajectories(page, setup.task, setup.training.last)
    if setup.task and isinstance(policy, GainPolicy):
        page.section("Policy", "Each input is a gain times (state, 1). policy.json has all steps.")
        add_gain(page, setup.task, "First step", policy.gains[0])
        if policy.stationary_gain is not None:
            add_gain(page, setup.task, "Stationary", policy.stationary_gain)
    page.section("Settings")
    page.table(["Option", "Value"], [[k, as_text(v)] for k, v in summary["options"].items()])
    if setup.task:
        page.listing("Task file", setup.task.source)
    return page


def _add_curves(page: Page, setup: Setup) -> None:
    rewards, ranks = np.array(setup.training.rewards), setup.training.ranks
    episodes = np.arange(1, len(rewards) + 1)
    page.section("Learning curve")
    caption = "The rank counts the directions of the features that a step has seen."
    with page.plot(caption, 2 if setup.best_reward is None else 3) as axes:
        axes[0].plot(
            episodes, -rewards if setup.task else rewards, ".-" if len(ranks) < 200 else ","
        )
        axes[0].set_title("Cost of each episode" if setup.task else "Reward of each episode")
        if setup.task and np.all(rewards < 0):
            axes[0].set_yscale("log")
        axes[1].plot(episodes, ranks)
        axes[1].set(title="Rank, mean over the steps", ylim=(0, None))
        if setup.best_reward is not None:
            axes[2].plot(episodes, np.cumsum(setup.best_reward - rewards))
            axes[2].set_title("Regret so far")
        for panel in axes:
            panel.set_xlabel("episode")
            panel.locator_params(axis="x", integer=True)


def _add_trajectories(page: Page, task: Task, last: Played) -> None:
    page.section("The last episode")
    times = task.dt * np.arange(len(last.states))
    with page.plot("States and inputs against time.", 2) as axes:
        groups = (("States", task.states, last.states), ("Inputs", task.inputs, last.actions))
        for panel, (title, names, values) in zip(axes, groups, strict=True):
            panel.legend(panel.plot(times, values), names, ncols=1 + len(names) // 7)
            panel.set(title=title, xlabel="s")

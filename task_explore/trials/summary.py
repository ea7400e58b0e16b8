"""A run in figures: what summary.json holds, and the report and the terminal both show."""

from functools import partial
from typing import Any

import numpy as np

from task_explore.exploration.bound import episodes_needed
from task_explore.judging.summary import verdict_summary
from task_explore.model import Model
from task_explore.records import Episode
from task_explore.runtime.effort import steps_outside
from task_explore.runtime.history import Effort, Status
from task_explore.runtime.run_folder import RunFolder
from task_explore.task.task import Task


def summarise(run: RunFolder, model: Model, status: Status) -> dict[str, Any]:
    """The content of summary.json; docs/results.md describes each key."""
    task, settings = run.task, run.settings
    efforts = np.array(run.efforts, dtype=float).reshape(-1, len(Effort._fields))
    total = Effort(*efforts.sum(axis=0).tolist())
    target = settings.target_excess or model.predicted_excess / 2
    return {
        "task": task.name,
        "status": status,
        "episodes": len(run.episodes),
        **settings.model_dump(include={"backend", "command", "explorer", "estimator", "seed"}),
        **verdict_summary(model),
        "true_excess": run.curve[model.episodes].true_excess,
        "served_cost": run.served_cost,
        "delay": model.delay,
        "target_excess": target,
        "episodes_needed": episodes_needed(model, target) if target > 0 else None,
        "exploration_time": len(run.episodes) * task.horizon * task.dt,
        "reset_time": total.reset_time,
        **run.trial_summary(),
        "budget": len(run.episodes) * task.budget,
        "energy": total.energy,
        "recovery_energy": total.recovery_energy,
        "reset_energy": total.reset_energy,
        "steps_outside_limits": run.steps_outside_since
        + sum(episode_steps_outside(task, f.episode, effort) for f, effort in run.flights)
        + sum(map(partial(episode_steps_outside, task), run.episodes, run.efforts)),
        "curve": [point._asdict() for point in run.curve.values()],
    }


def episode_steps_outside(task: Task, episode: Episode, effort: Effort) -> int:
    """An episode that was recovered from a bag, or stored with no count, has only its states."""
    return max(int(effort.steps_outside), steps_outside(task, episode.next_states))

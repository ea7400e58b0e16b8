"""A run in figures: what summary.json holds, and the report and the terminal both show."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from task_explore.exploration.bound import episodes_needed
from task_explore.runtime.history import Effort, History
from task_explore.runtime.results import Settings

if TYPE_CHECKING:
    from task_explore.model import Model
    from task_explore.task.task import Task

Status = Literal["finished", "target reached", "interrupted", "failed"]


def summarise(
    model: "Model", history: History, settings: Settings, status: Status
) -> dict[str, Any]:
    """The content of summary.json; docs/results.md describes each key."""
    task = model.task
    efforts = np.array(history.efforts, dtype=float).reshape(-1, len(Effort._fields))
    total = Effort(*efforts.sum(axis=0).tolist())
    scored = bool(history.curve) and history.curve[-1].episodes == model.episodes
    target = settings.target_excess or model.predicted_excess / 2
    return {
        "task": task.name,
        "status": status,
        "episodes": len(history.episodes),
        **settings.model_dump(include={"backend", "command", "explorer", "estimator", "seed"}),
        "predicted_excess": model.predicted_excess,
        "true_excess": history.curve[-1].true_excess if scored else np.nan,
        "design_value": model.design_value,
        "expected_cost": model.expected_cost,
        "served_cost": history.served_cost,
        "stabilising": model.stabilising,
        "delay": model.delay,
        "notes": list(model.notes),
        "target_excess": target,
        "episodes_needed": episodes_needed(model, target) if target > 0 else None,
        "exploration_time": len(history.episodes) * task.horizon * task.dt,
        "reset_time": total.reset_time,
        "budget": len(history.episodes) * task.budget,
        "energy": total.energy,
        "recovery_energy": total.recovery_energy,
        "reset_energy": total.reset_energy,
        "steps_outside_limits": sum(
            steps_outside_limits(task, episode.next_states) for episode in history.episodes
        ),
        "curve": [point._asdict() for point in history.curve],
    }


def steps_outside_limits(task: "Task", states: np.ndarray) -> int:
    """How many of `states` (steps, n_x) break a limit. Lost ones do not count."""
    low, high = task.state_bounds
    return int(((states < low) | (states > high)).any(axis=-1).sum())


def reaches(model: "Model", target: float | None) -> bool:
    """A low prediction means nothing while a feature that matters is unseen, as the notes say."""
    sound = model.stabilising and bool(model.dynamics.excited.all() or not model.notes)
    return target is not None and sound and model.predicted_excess <= target

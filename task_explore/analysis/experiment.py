"""The next experiment: one episode of the inputs that would teach the task the most."""

from typing import NamedTuple

import numpy as np

from task_explore.exploration.pilot import Pilot
from task_explore.model import Model
from task_explore.models.rollout import rollout
from task_explore.records import Array


class Experiment(NamedTuple):
    """Inside the task's budget and limits, as far as the model can tell."""

    times: Array  # (steps,) s
    inputs: Array  # (steps, n_u), each held for one step
    states: Array  # (steps, n_x), as the model predicts them from the task's start


def next_experiment(model: Model, seed: int = 0) -> Experiment:
    """What the explorer would do if the robot moved exactly as `model` says."""
    task = model.task
    pilot = Pilot(task, seed=seed)
    pilot.begin(model)
    path = rollout(
        task, model.predict, task.start_state, lambda x, *_: pilot.act(x), delay=model.delay
    )
    return Experiment(task.dt * np.arange(float(task.horizon)), path.inputs, path.states[:-1])


def as_csv(model: Model, experiment: Experiment) -> str:
    """A row for each step. The predicted states have headings that `fit` does not take for data."""
    task = model.task
    header = ["t", *task.inputs, *(f"predicted_{name}" for name in task.states)]
    rows = np.column_stack(experiment)
    return "\n".join([",".join(header), *(",".join(f"{v:.9g}" for v in row) for row in rows), ""])

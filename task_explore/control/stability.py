"""What counts as a policy that holds the system, for every design."""

import numpy as np

from task_explore.models.rollout import FARTHEST
from task_explore.records import Array
from task_explore.task.task import Task

LONG = 10  # horizons over which stability is judged
# From half of that time to all of it, a drift grows 2-fold and a free fall 4-fold.
RUNAWAY = 9.0
DOUBT = 0.3  # the share of plausible models that a policy may fail on


def growth(task: Task, states: Array) -> Array:
    """(count, n_x): how far states (count, steps, n_x) stray in the second half, over the first."""
    sizes = np.abs(states - task.start_state)
    earlier, later = (half.max(axis=1) for half in np.array_split(sizes, 2, axis=1))
    # A state that overflowed grew the faster the more steps it spent there.
    lost = (sizes >= FARTHEST / 2).sum(axis=1)
    return np.where(lost, FARTHEST * lost, later / (earlier + 1e-9))


def runaway_state(growth: Array) -> int | None:
    """From each state's growth on each model (models, n_x), the one that runs away, if any."""
    typical = np.quantile(growth, 1 - DOUBT, axis=0, method="lower")
    fails = np.mean(growth.max(axis=1) > RUNAWAY) > DOUBT
    return int(typical.argmax()) if fails else None

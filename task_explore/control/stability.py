"""What counts as a policy that holds the system, for every design."""

import numpy as np

from task_explore.records import Array

LONG = 10  # horizons over which stability is judged
# From half of that time to all of it, a drift grows 2-fold and a free fall 4-fold.
RUNAWAY = 9.0
DOUBT = 0.3  # the share of plausible models that a policy may fail on


def runaway_state(growth: Array) -> int | None:
    """From each state's growth on each model (models, n_x), the one that runs away, if any."""
    typical = np.quantile(growth, 1 - DOUBT, axis=0, method="lower")
    fails = np.mean(growth.max(axis=1) > RUNAWAY) > DOUBT
    return int(typical.argmax()) if fails else None

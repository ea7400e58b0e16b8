"""State constraints, and the trust region that the data leave inside them."""

from typing import NamedTuple

from task_explore.records import Array


class SoftConstraints(NamedTuple):
    """Where a plan should stay, so that the safety filter seldom has to step in."""

    low: Array  # (n_x,)
    high: Array  # (n_x,)
    size: Array  # (n_x,): how far beyond them is very far; infinite for a free state
    inputs: Array  # (2, n_u): the lowest and the highest, inside the task's own limits

"""A model beside its data, and the comparison of two by their errors many steps ahead."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from task_explore.estimation import multistep
from task_explore.estimation.data import DataSet
from task_explore.estimation.validation import excerpt
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array


class Fitted(NamedTuple):
    """A model of `data.task`, which has any features that were found."""

    data: DataSet
    dynamics: Dynamics
    refit: Callable[[DataSet], Dynamics]  # the same structure, for other data such as a part
    coloured: bool = False  # whether the fit allows for residuals that are not white
    refined: bool = False  # whether to the error many steps ahead


def relative_error(fitted: Fitted, rival: Fitted) -> float:
    """One model's error up to `multistep.AHEAD` steps ahead, over the other's."""
    errors = []
    for each in (fitted, rival):
        data, delay = excerpt(each.data), each.dynamics.delay
        windows = multistep.windows(data, data.whole(delay), delay, smooth=False)
        errors.append(windows.errors(each.dynamics.matrix))
    return error_ratio(*errors)


def error_ratio(squares: Array, others: Array) -> float:
    """Of root mean square errors: the geometric mean over the states."""
    return float(np.exp(np.log(squares / others).mean() / 2))

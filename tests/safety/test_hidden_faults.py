"""Plants with faults that their task files do not state, explored and then served."""

import numpy as np
import pytest

from benchmarks.random_plants import Cart, random_cart, trial

BALANCING = {"spring": 15.0, "fallback": (30.0, 8.0), "power": 16.0, "most_force": 20.0}
FAULTS = {
    "saturates at half": Cart(**BALANCING, saturation=10.0, goal=0.9),
    "saturates at a third": Cart(**BALANCING, saturation=6.0, goal=0.9),
    "encoder, no fallback": Cart(fallback=None, encoder=0.01, goal=1.2),
    "noisy delay": Cart(delay=4, sensors=(0.03, 0.2), goal=1.2),
    "noisy delay, no fallback": Cart(fallback=None, delay=3, sensors=(0.03, 0.2), goal=1.2),
    "lag": Cart(lag=0.5, start=0.5, horizon=40, goal=-1.2),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_limits_hold_and_the_budget_is_used(name):
    for seed, explorer in enumerate(("task_driven", "random")):
        end = trial(FAULTS[name], seed, explorer)
        assert max(*end.exploring, end.serving) < 1
        assert end.used > 0.25


def test_random_plants_stay_inside():
    ends = [trial(random_cart(seed), seed) for seed in (6, 22, 33, 63, 84, 111, 135, 164, 312)]
    assert max(max(*end.exploring, end.serving) for end in ends) < 1
    assert np.median([end.used for end in ends]) > 0.5

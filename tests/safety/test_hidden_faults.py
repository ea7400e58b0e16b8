"""Plants with faults that their task files do not state, explored and then served."""

import numpy as np
import pytest

from benchmarks.random_plants import FAULTS, random_cart, trial


@pytest.mark.parametrize("name", FAULTS)
def test_the_limits_hold_and_the_budget_is_used(name):
    for seed, explorer in enumerate(("task_driven", "random")):
        end = trial(FAULTS[name], seed, explorer)
        assert max(*end.exploring, end.serving) < 1
        assert end.used > 0.25


def test_random_plants_stay_inside():
    ends = [trial(random_cart(seed), seed) for seed in (6, 22, 63, 111, 135, 312, 1955)]
    assert max(max(*end.exploring, end.serving) for end in ends) < 1
    assert np.median([end.used for end in ends]) > 0.5


@pytest.mark.parametrize("seed", [248, 1559, 1787, 1837, 1950, 1974, 2131, 2957, 3878])
def test_plants_that_mislead_an_early_fit_stay_inside(seed):
    end = trial(random_cart(seed), seed, "task_driven" if seed % 4 else "random")
    assert max(*end.exploring, end.serving) < 1


@pytest.mark.xfail(reason="an early fit to very noisy sensors misleads the backup LQR")
def test_a_noisy_delayed_plant_with_no_fallback_that_still_breaches():
    assert max(trial(FAULTS["noisy delay, no fallback"], 2004, "random").exploring) < 1


@pytest.mark.xfail(reason="stiction, an encoder or an unknown delay hides how hard the inputs act")
@pytest.mark.parametrize("seed", [3488, 3659, 3668, 4178, 4228, 4612])
def test_plants_that_still_pass_a_limit(seed):
    end = trial(random_cart(seed), seed, "task_driven" if seed % 4 else "random")
    assert max(*end.exploring, end.serving) < 1

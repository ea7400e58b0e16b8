"""The check of a policy, and the watch over it."""

from dataclasses import replace

import numpy as np
import pytest

from task_explore.controller import Controller
from task_explore.errors import TaskExploreError
from task_explore.runtime.saved import checked_candidate
from task_explore.runtime.serving import Candidate, Situation
from task_explore.runtime.vectors import Request


def changed(model, **dynamics):
    return replace(model, dynamics=replace(model.dynamics, **dynamics))


def good(model):
    return checked_candidate(model.to_json(), "good", Situation(model.task, True), robot=True)


def unchecked(model, alarm):
    law = model.law()
    return Candidate("bad", model.task, lambda log, *_: law(log.states[-1]), alarm)


class Loop:
    """A `Controller` round the true puck."""

    def __init__(self, candidate):
        self.rng, self.x, self.farthest = np.random.default_rng(1), np.zeros(4), 0.0
        self.controller = Controller(candidate)

    @property
    def news(self):
        return [event.text for event in self.controller.events if "dropped" in event.text]

    def run(self, steps):
        for _ in range(steps):
            u = self.controller.answer(Request("serve", self.x))
            if u is None:
                return False
            velocity = 0.95 * self.x[2:] + 0.12 * u + self.rng.normal(0, 0.004, 2)
            self.x = np.concatenate([self.x[:2] + 0.1 * self.x[2:], velocity])
            self.farthest = max(self.farthest, np.abs(self.x[:2]).max())
        return True


@pytest.fixture
def reversed_model(puck_model):
    """Sure of itself, and wrong about the sign of the force."""
    return changed(puck_model, matrix=puck_model.matrix * [1, 1, -1, -1])


def test_the_check_passes_a_good_policy_and_names_what_is_wrong_with_others(
    puck_model, reversed_model
):
    assert puck_model.validate(goal={"gx": 1.0}).objection == ""
    assert "take y outside" in puck_model.validate(goal={"gy": 3.0}).objection
    unsure = changed(puck_model, covariance=np.tile(0.05 * np.eye(4), (2, 1, 1)))
    assert "unstable on" in unsure.validate().objection
    assert "`fallback`" in reversed_model.validate().objection
    assert "no stabilising" in replace(puck_model, stabilising=False).validate().objection


def test_a_good_policy_is_kept_through_noise_and_a_push(puck_model):
    loop = Loop(good(puck_model))
    assert loop.run(1000)
    loop.x = np.array([0, 0, 3.0, -2.0])
    assert loop.run(200)
    assert loop.news == []


def test_the_last_good_policy_returns_when_a_new_one_misbehaves(puck_model, reversed_model):
    loop = Loop(good(puck_model))
    loop.run(50)
    loop.controller.offer(unchecked(reversed_model, puck_model.validate().alarm))
    assert loop.run(200)
    assert len(loop.news) == 1
    assert loop.news[0].startswith("dropped the policy of bad")
    assert loop.news[0].endswith("back to good")
    assert loop.farthest < 1
    assert np.abs(loop.x).max() < 0.05


def test_a_policy_that_misbehaves_with_none_before_it_gives_no_more_inputs(
    puck_model, reversed_model
):
    loop = Loop(unchecked(reversed_model, puck_model.validate().alarm))
    assert not loop.run(100)
    assert loop.news[0].endswith("no other is left")


@pytest.mark.parametrize("text", ["", "{}", "[" * 10000, '{"format": "task_explore/model"}'])
def test_what_is_no_model_is_refused(puck_model, text):
    with pytest.raises(TaskExploreError, match="mine"):
        checked_candidate(text, "mine", Situation(puck_model.task, True), robot=True)

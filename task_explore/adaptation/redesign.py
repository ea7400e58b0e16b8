"""From the steps since a change to a model and a policy that has passed its check. Slow."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from task_explore.adaptation.change import Change, explain, input_features
from task_explore.adaptation.detection import error_variance
from task_explore.adaptation.policy import ADAPTED, CompensatedPolicy, is_adapted
from task_explore.adaptation.settling import WORTH, Settling
from task_explore.control.design import controller_design
from task_explore.estimation.verdict import Doubt
from task_explore.model import Model
from task_explore.models.memory import lift
from task_explore.records import Array, Episode, is_number
from task_explore.safety.constraints import hull
from task_explore.safety.validation import Validation
from task_explore.task.task import Goal
from task_explore.threads import one_thread

LEAST_GAIN = 0.1  # of an input's effect: with less, more input is no remedy
NEWS = 16.0  # chi-square between two models' predictions, below which they are the same
LOST = "an input has lost its effect, or is reversed"


class Proposal(NamedTuple):
    """What the steps since a change come to. With no `policy`, the present one stays."""

    change: Change | None = None
    policy: CompensatedPolicy | None = None
    check: Validation = Validation()


@one_thread()
def propose(base: Model, present: Model, episode: Episode, goal: Goal, time: float) -> Proposal:
    """`base` was right until the `episode` began, and `present` is served at its end."""
    full, task = base.full, base.full.task
    lifted = lift(task, episode, base.delay) if task.memory else episode
    change = explain(task, full.dynamics, lifted)
    if change is None or not change.current:
        return Proposal(change)
    if change.gains.min() < LEAST_GAIN:
        return Proposal(change, check=Validation(LOST))
    found, probe = Proposal(change), _probe(base, change)
    if not task.adapt or (probe is None and not _differs(present.full, change, lifted)):
        return found

    design, rng = controller_design(task), np.random.default_rng(0)
    dynamics, inputs = change.dynamics, hull(episode.inputs)
    parameters = design.optimise(dynamics, rng, 1.0)
    if design.runaway_state(dynamics, parameters, rng) is not None:
        return found._replace(check=Validation("the new model has no stabilising policy"))
    # The model accounts for these steps, so their states are seen and their inputs delivered.
    seen = task.at_rest(hull(episode.states), inputs)
    new = replace(
        full,
        dynamics=dynamics,
        parameters=parameters,
        reach=None if full.reach is None else hull(full.reach, seen),
        input_reach=None if full.input_reach is None else _widened(full.input_reach, inputs),
    )
    model, x = _in_users_terms(base, new, change), episode.next_states[-1]
    settling = Settling(model, task.at_rest(x, episode.inputs[-1]), goal, time)
    bias = settling.feedforward(base.expected_cost) if task.parameters else 0.0
    policy = CompensatedPolicy(model, bias, probe)
    if settling.is_held_back(bias, base.expected_cost):
        return found._replace(check=Validation("the safety filter would keep it from the goal"))
    # A check starts its clock at 0, where a moving reference is elsewhere.
    check = policy.validate(None if task.timed_cost else x, goal, endless=True)
    if check.objection:
        return found._replace(check=check)
    policy.rehearse(x, None, goal)
    policy.observer.restart(change.push, len(episode.inputs))
    return Proposal(change, policy, check)


def lasting_bias(model: Model, goal: Goal) -> Array | float:
    """The bias that `propose` gave the law of a model, which its file does not hold."""
    if not (model.task.parameters and is_adapted(model)):
        return 0.0
    return Settling(model, model.full.task.start_state, goal, 0.0).feedforward(0.0)


def _widened(input_reach: Array, inputs: Array) -> Array:
    return np.array([hull(part, inputs) for part in input_reach])


def _differs(present: Model, change: Change, lifted: Episode) -> bool:
    task = present.task
    with np.errstate(all="ignore"):
        features = task.phi(lifted.states, lifted.inputs)
    gaps = features[is_number(features).all(axis=1)] @ (change.dynamics.matrix - present.matrix).T
    return bool((np.square(gaps).sum(axis=0) > NEWS * error_variance(task, change.dynamics)).any())


def _probe(base: Model, change: Change) -> Array | None:
    """Share the task's `probing` by what the doubt in each input's effect would cost the task.

    With an excess of c / power for each, the best shares go as the roots of c.
    """
    task, root = base.task, base.full.hessian_root
    doubts = change.doubts * input_features(base.full.task)[:, None, None]
    excess = np.square(doubts.reshape(*doubts.shape[:2], -1) @ root).sum(axis=(1, 2)) / 2
    if not (task.probing and change.findings and excess.sum() > WORTH * abs(base.expected_cost)):
        return None
    return task.input_scale * np.sqrt(task.probing * np.sqrt(excess) / np.sqrt(excess).sum())


def _in_users_terms(base: Model, full: Model, change: Change) -> Model:
    """With memory, the plant's own matrix follows only the inputs' factors."""
    judgement = base.judgement and base.judgement.for_another_policy()
    model = replace(full, judgement=judgement)
    if base.lifted:
        task, dynamics = base.task, base.dynamics
        factors = 1 + (change.gains - 1) @ input_features(task)
        model = replace(
            base,
            dynamics=replace(dynamics, matrix=dynamics.matrix * factors),
            parameters=full.parameters,
            reach=None if full.reach is None else full.reach[:, : len(task.states)],
            input_reach=full.input_reach,
            judgement=judgement,
            lifted=model,
        )
    if judgement:  # only the latest adaptation is told, so that the notes do not grow
        doubts = [text for text in judgement.doubts if not text.startswith(ADAPTED)]
        model = replace(model, judgement=judgement.model_copy(update={"doubts": doubts}))
    found = "; ".join(change.findings) or "it is as it was before"
    return model.with_doubts(Doubt("doubtful", f"{ADAPTED}{found}."))

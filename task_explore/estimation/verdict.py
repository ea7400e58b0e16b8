"""Whether the data are informative for the task, and if not, why."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from task_explore.estimation.checks import Checks
from task_explore.estimation.validation import HORIZONS
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

Level = Literal["informative", "doubtful", "uninformative"]
Reason = tuple[Level, str]

STEPS_PER_FEATURE = 10
DOUBTFUL_EXCESS, HOPELESS_EXCESS = 0.1, 0.5  # of the expected cost
WORSE_THAN_HOLDING = 1.1
MISSING_TERM = 0.5  # its correlation with the residuals
MISSING_SHARE = 0.15  # and how much of the state's change it would explain
_HEADLINES: dict[Level, str] = {
    "informative": "The logs are informative for this task.",
    "doubtful": "The model is doubtful: settle the points below before you rely on it.",
    "uninformative": "The logs are not informative for this task: do not use this model.",
}


class Stakes(NamedTuple):
    """What the model's uncertainty means for the task."""

    importance: Array  # (n_learned, n_phi): each entry's share of the excess cost
    excess: float  # the predicted excess cost, over the expected cost
    stabilising: bool


class Verdict(NamedTuple):
    """The worst of the reasons. Remarks do not count against the model."""

    level: Level
    headline: str
    doubts: list[str]
    remarks: list[str]


def judge(
    dynamics: Dynamics, checks: Checks, stakes: Stakes, has_prior: bool, doubts: Iterable[str] = ()
) -> Verdict:
    """With a prior model, what the data lack is a doubt at most: the prior may supply it.

    `doubts` are the caller's own, on where the data came from.
    """
    reasons: list[Reason] = [
        *_excitation(dynamics, checks, stakes.importance),
        *_task(checks.data.task, stakes),
        *_prediction(checks),
        *_structure(checks),
        *(("doubtful", text) for text in doubts),
    ]
    levels = list(_HEADLINES)
    worst = max((levels.index(level) for level, _ in reasons), default=0)
    level = levels[min(worst, 1) if has_prior else worst]
    reasons.sort(key=lambda reason: -levels.index(reason[0]))
    doubts = [text for kind, text in reasons if kind != "informative"]
    remarks = [text for kind, text in reasons if kind == "informative"]
    return Verdict(level, _HEADLINES[level], doubts, remarks)


def _excitation(dynamics: Dynamics, checks: Checks, shares: Array) -> Iterator[Reason]:
    task, inputs, count = checks.data.task, checks.inputs, dynamics.transitions
    needed = STEPS_PER_FEATURE * max(len(task.feature_names), 3)
    if count < needed:
        yield (
            "uninformative" if 2 * count < needed else "doubtful",
            f"Only {count} steps can be used, and {len(task.feature_names)} features need about "
            f"{needed}: record for longer.",
        )
    for each in inputs:
        if not each.deviation:
            yield "uninformative", f"{each.input} never changes, so it is not excited: vary it."
        elif each.mirrors_state or (each.closed_loop and not each.measurable):
            yield (
                "doubtful" if each.measurable and each.own_share > 1e-6 else "uninformative",
                f"This is a closed-loop log in which {each.input} mirrors the state, so its effect "
                "cannot be told from the robot's own motion: add a signal of its own to it.",
            )
        elif not each.measurable:
            yield (
                "uninformative",
                f"The changes of {each.input} have no measurable effect of their own: excite it "
                "more, apart from the other inputs, and check that it is the command in force.",
            )
        elif each.closed_loop:
            yield (
                "informative",
                f"{each.input} reacts to the state (a closed loop), but varies enough by itself. A "
                "slow disturbance that no feature describes would still bias the fit.",
            )
    moved = [each for each in inputs if each.measurable]
    if task.delay is None and task.max_delay_steps and moved and all(e.is_plain for e in moved):
        yield (
            "doubtful",
            "The inputs are too smooth and regular to tell a delay from a slow response: add "
            "steps or several frequencies, or give `delay` in the task file.",
        )
    told = [task.inputs.index(each.input) for each in inputs if not each.measurable]
    blind = ~dynamics.excited & ~checks.data.input_use[told].any(axis=0)
    if blind.any() and not told:
        names = ", ".join(np.array(task.feature_names)[blind])
        matters = shares[:, blind].sum() > 0.05 or not shares.any()
        yield (
            "uninformative" if matters else "informative",
            f"These features are not excited, or only together, so their weights are unknown: "
            f"{names}. The task {'depends' if matters else 'hardly depends'} on them.",
        )


def _task(task: Task, stakes: Stakes) -> Iterator[Reason]:
    if not stakes.stabilising:
        yield "doubtful", "No policy was found that stabilises the fitted model."
    share = stakes.excess
    if not share <= DOUBTFUL_EXCESS:
        row, column = np.unravel_index(stakes.importance.argmax(), task.identity.shape)
        added = f"{share:.0%}" if share < 1 else "over 100%"
        yield (
            "doubtful" if share <= HOPELESS_EXCESS else "uninformative",
            f"The model's uncertainty is predicted to add {added} to the task's cost, most of "
            f"all through the weight of {task.feature_names[column]} in "
            f"{task.learned_states[row]}: run the next experiment.",
        )


def _prediction(checks: Checks) -> Iterator[Reason]:
    task = checks.data.task
    for validation, where in (
        (checks.held_out, "held-out steps"),
        (checks.other_logs, "the other logs"),
    ):
        if validation is None:
            continue
        if not validation.windows[0]:
            yield "doubtful", f"There are too few whole steps in {where} to check the model on."
            continue
        index = 1 if validation.windows[1] >= 20 else 0
        for name, row in zip(task.learned_states, task.learned_rows, strict=True):
            error, hold = validation.model[index, row], validation.hold_last[index, row]
            if error > WORSE_THAN_HOLDING * hold + 1e-9:
                yield (
                    "doubtful",
                    f"On {where}, {name} is predicted worse {HORIZONS[index]} steps ahead than by "
                    f"holding its last value ({error:.3g} against {hold:.3g}): a feature is "
                    "missing, or the logs cover too little.",
                )


def _structure(checks: Checks) -> Iterator[Reason]:
    task = checks.data.task
    if checks.longer_delay is not None:
        key = "max_delay" if task.delay is None else "delay"
        yield (
            "doubtful",
            f"The states follow the commands best {checks.longer_delay * task.dt:.3g} s "
            f"later, which the task rules out: change its {key}, or check the log's clocks.",
        )
    for each in checks.residuals:
        if abs(each.correlation) > max(2 * each.threshold, 0.25):
            matters = abs(each.correlation) > max(MISSING_TERM, MISSING_SHARE / each.share)
            yield (
                "doubtful" if matters else "informative",
                f"What the model misses of {each.state} follows {each.suspect} (correlation "
                f"{each.correlation:+.2f}): a feature or a state may be missing.",
            )
    if coloured := [each.state for each in checks.residuals if not each.is_noise]:
        yield "informative", f"The residuals of {', '.join(coloured)} are not white noise."
    if checks.refined and any(each.closed_loop for each in checks.inputs):
        yield (
            "informative",
            "A multi-step fit to a closed-loop log predicts best under that same controller: "
            "check it on the next experiment.",
        )

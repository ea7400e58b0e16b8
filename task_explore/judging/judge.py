"""The one verdict, for a model from `Learner`, `run`, the nodes or `fit`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from task_explore.control.design import controller_design
from task_explore.errors import DataError, shorten
from task_explore.estimation.data import DataSet, Rows
from task_explore.estimation.error_model import ErrorModel
from task_explore.estimation.excitation import excitations
from task_explore.estimation.linear import or_else
from task_explore.estimation.outliers import Outlier
from task_explore.estimation.validation import excerpt, held_out, measured_rows
from task_explore.estimation.verdict import Doubt, Judgement, Level
from task_explore.judging import doubts as raised
from task_explore.judging.forecast import Forecast, forecast
from task_explore.model import Model
from task_explore.models.memory import lift
from task_explore.models.rollout import Trajectory
from task_explore.records import LARGEST_VALUE, random_stream
from task_explore.task.task import Task
from task_explore.threads import one_thread

# Shares of the expected cost, for a doubt and for a model that must not be used.
EXCESS = 0.1, 0.5  # that the weights' uncertainty adds
BIAS = 0.2, 1.0  # that the model's systematic error adds
SPREAD = 0.4, 1.0  # by which one plausible plant in twenty, and one in four, is dearer
DIVERGING = 0.1, 0.5  # of the plausible plants
# How many times as far as the data the policy may go, on a sound model and on a flawed one.
FARTHER = 4.0, 1.5
FLAWED = 0.05  # of a state's change, explained by a term outside the features


@one_thread()
def judge(
    model: Model,
    data: DataSet,
    seed: int = 0,
    *,
    outliers: Sequence[Outlier] = (),
    prior: Model | None = None,
    logged: bool = False,
    doubts: Iterable[Doubt] = (),
) -> Model:
    """The model with its judgement and notes, from the `data` that it was fitted to.

    With a prior model, what the data lack is a doubt at most: the prior may supply it. `logged`
    data were not explored for. `doubts` are the caller's own, and come before the others.
    """
    whole, model, data = model, model.full, excerpt(data)
    task, dynamics = model.task, model.dynamics
    if data.task.memory < task.memory:
        data = DataSet(task, *lift(task, data.episode, dynamics.delay))
    more = "record for longer" if logged else "explore for longer"
    rows, judgement = data.sample(dynamics.delay), Judgement(level="informative")
    found = [*doubts, *_policy_check(model, seed), *raised.glitches(task, outliers)]
    if len(rows.steps) < raised.LEAST_FREEDOM:
        lacking = list(raised.too_few(len(rows.steps), len(task.features), more))
    else:
        errors = ErrorModel(excerpt(data, 250), dynamics)
        validation = held_out(data, dynamics)
        lacking = [
            *raised.too_few(len(rows.steps), errors.parameters, more),
            *raised.unexcited_inputs(task, excitations(data, dynamics.delay), logged),
        ]
        found += raised.contradicted_equations(data, dynamics.delay)
        try:
            outlook = forecast(model.law(), errors, random_stream(seed, "verdict", model.episodes))
            judgement = _costs(model, outlook, bool(errors.findings))
        except DataError as error:  # the law is undefined somewhere on its way
            found.append(Doubt("doubtful", f"The policy fails its check: {error}.", "check"))
        else:
            found += _systematic(task, errors, outlook)
            remedy = _remedy(task, rows, more, logged)
            found += _uncertain(model, outlook, remedy)
            found += _extrapolating(task, errors, rows, outlook.path, remedy)
        found += raised.missing_terms(task, errors)
        found += raised.poor_prediction(task, validation, "held-out steps")
        judgement = judgement.model_copy(update={"validation": validation.table(task)})
    if (prior and prior.verdict != "uninformative") or (task.nominal and not dynamics.transitions):
        lacking = [doubt._replace(level="doubtful") for doubt in lacking]
    judgement = judgement.with_doubts(lacking + found)
    return replace(whole, judgement=judgement, notes=judgement.notes)


def _level(shares: Sequence[float], bounds: tuple[float, float]) -> Level:
    if not shares[-1] <= bounds[1]:
        return "uninformative"
    return "informative" if shares[0] <= bounds[0] else "doubtful"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share < 10 else "over 1000%"


def _costs(model: Model, outlook: Forecast, systematic: bool) -> Judgement:
    """The mean over the plants is winsorised, or one that diverges would hide all the others."""
    own = np.nan_to_num(model.nominal_cost, nan=LARGEST_VALUE)
    low, high = np.quantile(outlook.changes, [0.05, 0.95])
    changes = [outlook.changes.clip(low, high).mean(), low, high, max(outlook.bias, 0) * systematic]
    with np.errstate(all="ignore"):
        costs = np.array([own, own, own, 0.0]) + abs(own) * np.array(changes)
    mean, low, high, added = np.nan_to_num(costs).clip(-LARGEST_VALUE, LARGEST_VALUE).tolist()
    return Judgement(
        level="informative", expected_cost=mean, cost_range=(low, high), added_excess=added
    )


def _policy_check(model: Model, seed: int) -> Iterator[Doubt]:
    task, rng = model.task, random_stream(seed, "stability", model.episodes)
    if not model.stabilising:
        design = controller_design(task)
        row = design.runaway_state(model.dynamics, model.parameters, rng)
        name = "a state" if row is None else f"'{task.states[row]}'"
        yield Doubt(
            "doubtful",
            f"No stabilising policy was found: {name} grows without bound on models that fit the "
            f"data. Collect more, check that an input can reach it{design.remedy}.",
            "check",
        )
    elif objection := model.validate().objection:
        yield Doubt("doubtful", f"The policy fails its check: {objection}.", "check")


def _systematic(task: Task, errors: ErrorModel, outlook: Forecast) -> Iterator[Doubt]:
    """Whether the policy suffers from what the residuals show the model to lack."""
    if not errors.findings:
        return
    # A term that could be a feature is the more useful answer, if it is not far the smaller.
    worst = max(errors.findings, key=lambda found: found.share * (1 + found.is_present))
    if (level := _level([outlook.diverging], DIVERGING)) != "informative":
        effect = f"The policy runs away on {outlook.diverging:.0%} of the plants that fit the data"
    elif (level := _level([outlook.bias], BIAS)) != "informative":
        effect = f"The model's measured error adds {_percent(outlook.bias)} to the policy's cost"
    else:
        return
    yield Doubt(level, f"{effect}, since {raised.cause(task, worst)}.", "structure")


def _uncertain(model: Model, outlook: Forecast, remedy: str) -> Iterator[Doubt]:
    """Whether the weights are known well enough for the policy to be good, and its cost known."""
    task, dynamics = model.task, model.dynamics
    excess = model.sampling_excess / or_else(np.abs(model.nominal_cost))
    spread = (np.quantile(outlook.changes, [0.95, 0.75]) - outlook.bias) / max(1 + outlook.bias, 1)
    levels = _level([excess], EXCESS), _level(spread, SPREAD)
    if levels == ("informative",) * 2:
        return
    if levels[0] != "informative":
        effect = f"is predicted to add {_percent(excess)} to the policy's cost"
        shares = np.nan_to_num(model.importance)
    else:
        effect = f"could add {_percent(spread[0])} to the expected cost"
        values = np.nan_to_num(task.phi(outlook.path.states[:-1], outlook.path.acting))
        noise = or_else(dynamics.noise.diagonal()[task.learned_rows, None])
        shares = model.standard_errors**2 * np.square(values).mean(axis=(0, 1)) / noise
    by_feature = shares.sum(axis=0)
    blind = ~dynamics.excited & (by_feature > 0.1 * by_feature.max())
    if blind.any():
        names = shorten(", ".join(f"'{name}'" for name in np.compress(blind, task.features)), 300)
        text = f"The data do not excite {names}, which the task depends on: {remedy}."
    else:
        row, column = np.unravel_index(shares.argmax(), shares.shape)
        text = (
            f"The model's uncertainty {effect}, most of all through the weight of "
            f"{task.features[column]} in {task.learned_states[row]}: {remedy}."
        )
    yield Doubt("uninformative" if "uninformative" in levels else "doubtful", text)


def _extrapolating(
    task: Task, errors: ErrorModel, rows: Rows, path: Trajectory, remedy: str
) -> Iterator[Doubt]:
    """Whether the policy takes a variable of the features far beyond the data.

    No residual can show a saturation or a wall out there.
    """
    n_x, names = len(task.states), task.states + task.inputs
    used = task.feature_map.uses.any(axis=0)
    columns = [at for at in (*measured_rows(task), *range(n_x, len(names))) if used[at]]
    seen = np.hstack([rows.states, rows.inputs])[:, columns]
    visited = np.concatenate([path.states[:-1], path.acting], axis=2)[..., columns]
    low, high = seen.min(axis=0), seen.max(axis=0)
    offsets = (visited - (low + high) / 2) / or_else((high - low) / 2, np.inf)
    distances = np.median(np.abs(offsets), axis=1).max(axis=0)
    flawed = any(found.is_present and found.share > FLAWED for found in errors.findings)
    if columns and distances.max() > FARTHER[flawed]:
        at = distances.argmax()
        farthest = max(
            np.median(visited[..., at], axis=1), key=lambda v: abs(2 * v - low[at] - high[at])
        )
        yield Doubt(
            "doubtful",
            f"The policy takes {names[columns[at]]} to {farthest:.3g}, and the data reach only "
            f"from {low[at]:.3g} to {high[at]:.3g}: limit it to that range, or {remedy}.",
        )


def _remedy(task: Task, rows: Rows, more: str, logged: bool) -> str:
    """How to get better data. More `power` helps only where the budget was what ran out."""
    if logged:
        return "run the next experiment"
    spent = task.energy(rows.inputs) / (task.power * len(rows.steps))
    return f"{more}, or with more `power`" if 0.7 < spent < 1.3 else more

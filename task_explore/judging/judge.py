"""The one verdict, for a model from `Learner`, `run`, the nodes or `fit`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from task_explore.control.design import controller_design
from task_explore.errors import DataError
from task_explore.estimation.data import DataSet
from task_explore.estimation.error_model import LEAST_STEPS, ErrorModel
from task_explore.estimation.linear import SMALLEST_VALUE, or_else
from task_explore.estimation.outliers import Glitch
from task_explore.estimation.validation import excerpt, held_out
from task_explore.estimation.verdict import Doubt, Judgement, Level
from task_explore.judging import doubts as raised
from task_explore.judging.extrapolation import extrapolation
from task_explore.judging.forecast import Forecast, Measured, forecast
from task_explore.model import Model
from task_explore.models.memory import lift
from task_explore.records import LARGEST_VALUE, random_stream
from task_explore.safety.validation import BLOCKED
from task_explore.threads import one_thread

# Shares of the expected cost. Of two, the second makes a model uninformative. An error model is
# itself a guess, so it only raises doubts, and the trial on the robot decides.
EXCESS = 0.1, 0.5  # that the weights' uncertainty adds
BIAS = 0.2  # that the model's systematic error adds
SPREAD = 0.3, 1.0  # by which one plausible plant in twenty, and one in four, is dearer
LARGE_ERROR = 0.5  # from which on all of that counts as excess
DIVERGING = 0.1  # of the plausible plants
OVERFIT = 1.5  # held-out errors over fitted ones, at which they are the likeliest cause
FLAWED = 0.05  # of a state's change, explained by a term outside the features


@one_thread()
def judge(
    model: Model,
    data: DataSet,
    seed: int = 0,
    *,
    outliers: Sequence[Glitch] = (),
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
    rows, more = data.sample(dynamics.delay), f"{'record' if logged else 'explore'} for longer"
    steps, judgement = len(rows.steps), Judgement(level="informative")
    spent = task.energy(rows.inputs) / (task.power * max(steps, 1))
    # More `power` helps only where the budget was what ran out.
    remedy = f"{more}, or with more `power`" if 0.7 < spent < 1.3 else more
    remedy = "run the next experiment" if logged else remedy
    found = [*doubts, *_policy_check(model, seed, logged), *raised.left_out(task, outliers)]
    found += () if logged else raised.overspending(task, spent)
    if steps < LEAST_STEPS:
        lacking = list(raised.too_few(steps, len(task.features), more))
        if not dynamics.excited.all():
            found.append(Doubt("doubtful", f"{raised.unexcited(task, ~dynamics.excited)}: {more}."))
    else:
        errors, validation = ErrorModel(data, dynamics), held_out(data, dynamics)
        lacking = [
            *raised.too_few(steps, errors.parameters, more),
            *raised.unexcited_inputs(data, dynamics.delay, logged),
        ]
        found += raised.contradicted_equations(data, dynamics.delay)
        found += raised.frequent_outliers(data, errors)
        # A log's stretches need not begin at rest, and white noise has no past to miss.
        remembers = not logged and (errors.findings or task.memory)
        opening = errors.opening_errors(data) if remembers else np.zeros(len(task.states))
        glitches = np.reshape([each.errors for each in outliers], (-1, len(task.measured)))
        measured = Measured(errors, opening, glitches, max(dynamics.transitions, steps))
        try:
            outlook = forecast(law := model.law(), measured, random_stream(seed, "verdict", 0))
            judgement = _costs(model, outlook)
        except DataError as error:  # the law is undefined somewhere on its way
            found.append(Doubt("doubtful", f"The policy fails its check: {error}.", "check"))
        else:
            found += _systematic(model, measured, outlook, remedy)
            found += _uncertain(model, outlook, remedy, bool(errors.findings))
            flawed = any(each.is_present and each.share > FLAWED for each in errors.findings)
            for outing in outlook.outings:
                found += extrapolation(law, rows, outing, flawed, remedy)
        found += raised.missing_terms(task, dynamics, errors)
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


def _costs(model: Model, outlook: Forecast) -> Judgement:
    """The mean is a median over opposite pairs, or one plant that diverges would hide the rest.

    An error that changes the policy's cost by some share also makes the policy a worse one: by
    about as much if the share is large (the simulation lemma), and to second order if it is small.
    """
    own = np.nan_to_num(model.nominal_cost, nan=LARGEST_VALUE)
    middle = np.median(outlook.changes.reshape(2, -1).mean(axis=0))
    misjudged = min(abs(outlook.structural), abs(1 + outlook.bias))
    misjudged *= min(misjudged / LARGE_ERROR, 1.0)
    changes = np.array([middle, *np.quantile(outlook.changes, [0.05, 0.95]), misjudged])
    with np.errstate(all="ignore"):
        costs = np.array([own, own, own, 0.0]) + abs(own) * changes
    mean, low, high, added = np.nan_to_num(costs).clip(-LARGEST_VALUE, LARGEST_VALUE).tolist()
    return Judgement(
        level="informative", expected_cost=mean, cost_range=(low, high), added_excess=added
    )


def _policy_check(model: Model, seed: int, logged: bool) -> Iterator[Doubt]:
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
    elif (objection := model.validate().objection).startswith(BLOCKED) and logged:
        # Such as logs that never brake. That is no fault of the model's.
        yield Doubt(
            "informative",
            "The logs do not show that the limits can be kept, so this model is not served as it "
            "is: explore with it as `--prior`, or record the commands that `fallback` would give.",
            "check",
        )
    elif objection:
        yield Doubt("doubtful", f"The policy fails its check: {objection}.", "check")


def _systematic(
    model: Model, measured: Measured, outlook: Forecast, remedy: str
) -> Iterator[Doubt]:
    """Whether the policy suffers from what the data show the model to lack."""
    task, dynamics, (errors, _, glitches, _) = model.task, model.dynamics, measured
    if outlook.diverging > DIVERGING:
        effect = f"The policy runs away on {outlook.diverging:.0%} of the plants that fit the data"
    elif not outlook.bias <= BIAS:
        effect = f"The model's measured error adds {_percent(outlook.bias)} to the policy's cost"
    else:
        return
    noise = errors.innovations.var(axis=0)[: glitches.shape[1]]
    fitted = (dynamics.noise.diagonal() + 2 * dynamics.sensor_noise)[: len(noise)]
    inflation = np.sqrt(noise / or_else(fitted, np.inf))[errors.terms.rows].max()
    if (np.square(glitches).sum(axis=0) > noise * measured.steps).any():
        yield Doubt(
            "doubtful", f"{effect}, since it reacts to glitches: mend or filter the sensor."
        )
    elif inflation > OVERFIT and not (errors.findings and outlook.diverging > DIVERGING):
        cause = f"its errors on held-out steps are {inflation:.1f} times those on its own"
        yield Doubt("doubtful", f"{effect}, since {cause}: {remedy}.")
    elif errors.findings:
        # A term that could be a feature is the more useful answer, if it is not far the smaller.
        worst = max(errors.findings, key=lambda found: found.share * (1 + found.is_present))
        yield Doubt("doubtful", f"{effect}, since {raised.cause(task, worst)}.", "structure")
    elif outlook.diverging > DIVERGING:
        yield Doubt("doubtful", f"{effect}: {remedy}, or weigh the inputs more.", "check")


def _uncertain(model: Model, outlook: Forecast, remedy: str, guessed: bool) -> Iterator[Doubt]:
    """Whether the weights are known well enough for the policy to be good, and its cost known."""
    task, dynamics, path = model.task, model.dynamics, outlook.outings[0].path
    excess = model.sampling_excess / max(abs(model.nominal_cost), SMALLEST_VALUE)
    spread = (np.quantile(outlook.changes, [0.95, 0.75]) - outlook.bias) / max(1 + outlook.bias, 1)
    levels = _level([excess], EXCESS), _level(spread.tolist(), SPREAD)
    if levels == ("informative",) * 2:
        return
    if levels[0] != "informative":
        effect = f"is predicted to add {_percent(excess)} to the policy's cost"
        shares = np.nan_to_num(model.importance)
    else:
        effect = f"could add {_percent(spread[0])} to the expected cost"
        values = np.nan_to_num(task.phi(path.states[:-1], path.acting))
        noise = or_else(dynamics.noise.diagonal()[task.learned_rows, None])
        shares = model.standard_errors**2 * np.square(values).mean(axis=(0, 1)) / noise
    by_feature = shares.sum(axis=0)
    blind = ~dynamics.excited & (by_feature > 0.1 * by_feature.max())
    if blind.any():
        text = f"{raised.unexcited(task, blind)}, which the task depends on: {remedy}."
    else:
        row, column = np.unravel_index(shares.argmax(), shares.shape)
        text = (
            f"The model's uncertainty {effect}, most of all through the weight of "
            f"{task.features[column]} in {task.learned_states[row]}: {remedy}."
        )
    hopeless = "uninformative" in (levels[:1] if guessed and not blind.any() else levels)
    yield Doubt("uninformative" if hopeless else "doubtful", text)

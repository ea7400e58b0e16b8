"""A task file's keys, its expressions, and the arrays that follow from them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sympy import Expr, Symbol

from task_explore.errors import TaskError, UsageError, not_one_of, shorten
from task_explore.records import Array, checked_vectors
from task_explore.task.expressions import ExpressionError, Scope, check_name, number, spelling
from task_explore.task.feature_map import FeatureMap
from task_explore.task.formulas import Formulas
from task_explore.task.reading import read_document
from task_explore.task.schema import AUTO, MAX_DELAY, TaskFile

Goal = Mapping[str, float] | ArrayLike | None


class TaskDefinition:
    """One problem: x' = A phi(x, u) + w, a cost, a class of policies, a budget and limits.

    Inside, the *basis* is the features followed by the `known` next states, so that every next
    state is a row of one matrix times the basis. The *context* is the time, then the goal.

    With `memory`, the task is *lifted*: its states are z = (x, then x and the acting input of each
    earlier step, the latest first), and `known` shifts the past along.
    """

    def __init__(
        self, source: str, origin: str, features: Sequence[str] | None = None, memory: int = 0
    ) -> None:
        self.source, self.origin, self.memory = source, origin, memory
        self.chosen_features = None if features is None else tuple(features)
        file = read_document(source, origin, TaskFile)
        self.name, self.dt, self.horizon, self.power = file.name, file.dt, file.horizon, file.power
        self.states, self.inputs = file.states, file.inputs
        self.measured, self.max_memory = file.states, file.memory
        self.define, self.cost = file.define, file.cost
        self._spans: dict[str, Any] = {"start": file.start, "goal": file.goal}
        self.start, self.goal = (  # the middle of any range
            {name: (low + high) / 2 for name, (low, high) in spans.items()}
            for spans in self._spans.values()
        )
        self.known, self.known_entries, self.nominal = file.known, file.known_entries, file.nominal
        self.limits = {name: list(bounds) for name, bounds in file.limits.items()}
        self.rate_limits, self.fallback, self.angles = file.rate_limits, file.fallback, file.angles
        self.trim, self.scale = file.trim, file.scale
        self.delay, self.max_delay = file.delay, file.max_delay
        self.adapt, self.probing = file.adapt, file.probing
        self.robot, self.log = file.robot, file.log
        self.policy: Any = file.policy  # the user's own law, or once checked the design's name
        self.design = "parametric"  # the controller design's name, once checked
        self.parameters = getattr(file.policy, "parameters", {})
        on_hardware = file.robot is not None and file.robot.safe_command is not None
        self.serve = file.serve or ("stationary" if on_hardware else "finite_horizon")

        self._make_arrays()
        self._parse_expressions(file.features, features)

    def __repr__(self) -> str:
        return f"<Task {self.name!r} from {self.origin}>"

    @property
    def start_state(self) -> Array:
        """(n_x,). A copy: equal files share one task, and a caller may step this in place."""
        return self._start_state.copy()

    def at_rest(self, x: Array, u: Array | None = None) -> Array:
        """The state of a robot that has long been measured at `x` (..., n), under `u` or trim."""
        u = np.broadcast_to(self.trim_input if u is None else u, (*x.shape[:-1], len(self.inputs)))
        return np.concatenate([x, *[x, u] * self.memory], axis=-1)

    def error(self, key: str, reason: object) -> TaskError:
        """An error that names this file and `key`."""
        return TaskError(f"{self.origin}: {key}: {reason}")

    def check_names(self, key: str, given: Iterable[str], valid: Sequence[str]) -> None:
        """Refuse a name under `key` that is not among `valid`."""
        for name in given:
            if name not in valid:
                raise self.error(key, not_one_of(name, valid))

    def _vector(self, key: str, names: list[str], default: float) -> Array:
        given = getattr(self, key)
        self.check_names(key, given, names)
        return np.array([given.get(name, default) for name in names], dtype=np.float64)

    def _spread(self, key: str, names: list[str]) -> Array:
        """(len(names), n_ranges): a draw is the middle, plus this times uniform ones in [-1, 1]."""
        half = np.array([np.ptp(self._spans[key].get(name, 0.0)) / 2 for name in names])
        return np.diag(half)[:, half > 0]

    def _make_arrays(self) -> None:
        self.check_names("known", self.known, self.states)
        self.check_names("angles", self.angles, self.states)
        self.check_names("limits", self.limits, self.states + self.inputs)
        self.budget = self.power * self.horizon
        self.start_parameters = np.array([given.start for given in self.parameters.values()])
        self.parameter_bounds = np.reshape([p.bounds for p in self.parameters.values()], (-1, 2)).T
        self.goal_values = self._vector("goal", list(self.goal), 0.0)
        spread = self._spread("start", self.states)
        self.start_spread = self.at_rest(spread.T, np.zeros(len(self.inputs))).T
        self.goal_spread = self._spread("goal", list(self.goal))
        self.trim_input = self._vector("trim", self.inputs, 0.0)
        self._start_state = self.at_rest(self._vector("start", self.states, 0.0))
        signals, steps = self.states + self.inputs, range(1, self.memory + 1)
        self.states = self.states + [f"past({name}, {k})" for k in steps for name in signals]
        self.angles = self.angles + [f"past({name}, {k})" for k in steps for name in self.angles]
        past = self.states[len(self.measured) :]
        self.known = self.known | dict(zip(past, signals + past, strict=False))
        self.input_scale = self._vector("scale", self.inputs, 1.0)
        self.max_change = self._vector("rate_limits", self.inputs, math.inf) * self.dt
        self.state_bounds, self.input_bounds = (
            np.array([self.limits.get(name, (-math.inf, math.inf)) for name in names]).T.copy()
            for names in (self.states, self.inputs)
        )
        self.has_state_limits = bool(np.isfinite(self.state_bounds).any())
        searched = math.ceil(min(self.max_delay / self.dt - 1e-9, MAX_DELAY, self.horizon // 2))
        self.max_delay_steps = searched if self.delay is None else self.delay

    def _parse_expressions(self, written: Sequence[str], chosen: Sequence[str] | None) -> None:
        groups = {
            "states": self.measured,
            "inputs": self.inputs,
            "goal": list(self.goal),
            "policy.parameters": list(self.parameters),
        }
        taken = {"t": "the time"}
        for key, names in {**groups, "define": list(self.define)}.items():
            for name in names:
                self._explained(key, check_name, name)
                if (spelt := spelling(name)) in taken:
                    raise self.error(key, f"'{name}' already names {taken[spelt]}: rename one")
                taken[spelt] = f"one of {key}"

        symbols = [
            [Symbol(f"{letter}{index}") for index in range(len(names))]
            for letter, names in zip("xugk", groups.values(), strict=True)
        ]
        self.state_symbols, self.input_symbols, goal_symbols, self.parameter_symbols = symbols
        self.context_symbols = [Symbol("t"), *goal_symbols]
        named = [name for names in groups.values() for name in names]
        self._symbols = dict(zip(named, (s for group in symbols for s in group), strict=True))
        self._symbols["t"] = self.context_symbols[0]
        self._scope = Scope({"dt": number(self.dt)} | self._symbols, self._add_past())
        for name, text in self.define.items():
            self._explained(f"define.{name}", self._scope.define, name, text)

        x, u, context = self.state_symbols, self.input_symbols, self.context_symbols
        own = [text for text in written if text.lower() != AUTO or text in self._scope.symbols]
        self.automatic = len(own) < len(written) and chosen is None  # more are to be found
        features = own if chosen is None else list(chosen)
        parsed = [self.expression(text, "features") for text in features]
        for text in [*self.measured, *self.inputs, "1"] * self.automatic:
            term = self.expression(text, "features")
            if not features or self._feature_map(features, parsed).coefficients(term) is None:
                features, parsed = [*features, text], [*parsed, term]
        self.automatic &= self.policy != "lqr"
        self._parse_known()
        self.uses_rates = False
        self._with_before: dict[str, Formulas] = {}
        self.cost_formula = self._on_states("cost", {"cost": self.cost}, u, context)
        self.timed_cost = bool(self.cost_formula.uses[0, len(x) + len(u)])
        self.fallback_law = self._input_law("fallback", self.fallback, context)
        law = self.policy.inputs if self.parameters else {}
        self.policy_law = self._input_law("policy.inputs", law, context, self.parameter_symbols)
        self._set_features(features, parsed)
        if self.memory and chosen is None:
            rates = [f"rate({name})" for name in self.remembered.names]
            rates += [f"past({rate}, {k})" for k in range(1, self.memory) for rate in rates]
            self._scope.finish()
            parsed += [self.expression(text, "features") for text in rates]
            self._set_features(features + rates, parsed)

    def _add_past(self) -> dict[Expr, Expr]:
        """Make the symbols of the past, and give each variable's symbol of one step before."""
        now = self.state_symbols + self.input_symbols
        n_x, count = len(self.measured), len(self.states) - len(self.measured)
        past = [Symbol(f"x{n_x + index}") for index in range(count or n_x)]
        self._before = past[:n_x]
        self.state_symbols = self.state_symbols + past[:count]
        names = self.states[n_x:] or [f"rate({name})" for name in self.measured]
        self._past_names = dict(zip(past, names, strict=True))
        return dict(zip(now + past, past, strict=False))

    @cached_property
    def remembered(self) -> FeatureMap:
        """The signals whose earlier changes a lifted task has as features.

        They are the features and the learned states. Constants and local features say nothing of
        a hidden state, and the past of a known state follows from that of the others. Where
        features are found automatically, so are those of the past that are not affine.
        """
        phi = self.feature_map
        own = np.isin(np.arange(len(phi.variables)), self.learned_rows)
        own[len(self.states) :] = True
        telling = (phi.uses[:, own].any(axis=1) | ~phi.affine) & (phi.local_peaks == 0)
        telling &= phi.affine | (self.chosen_features is None)
        signals = {phi.expressions[j]: phi.names[j] for j in np.flatnonzero(telling)}
        for row in self.learned_rows:
            if phi.coefficients(self.state_symbols[row]) is None:
                signals[self.state_symbols[row]] = self.states[row]
        return self._feature_map(list(signals.values()), list(signals))

    def _feature_map(self, names: Sequence[str], expressions: Sequence[Expr]) -> FeatureMap:
        centre = np.concatenate([self._start_state, self.trim_input])
        return FeatureMap(names, expressions, self.state_symbols, self.input_symbols, centre)

    def _parse_known(self) -> None:
        self.known_states = [name for name in self.states if name in self.known]
        self.learned_states = [name for name in self.states if name not in self.known]
        self.learned_rows = np.flatnonzero([name not in self.known for name in self.states])
        self.known_rows = np.flatnonzero([name in self.known for name in self.states])
        known = [self.expression(self.known[name], f"known.{name}") for name in self.known_states]
        self.known_next = Formulas(known, self.state_symbols, self.input_symbols)

    def _set_features(self, names: Sequence[str], expressions: Sequence[Expr]) -> None:
        self.feature_map = self.phi = feature_map = self._feature_map(names, expressions)
        self.features = self.feature_names = feature_map.names
        self.basis = feature_map + self.known_next
        learned = [self.state_symbols[row] for row in self.learned_rows]
        self.identity = np.array(
            [[float(feature == own) for feature in feature_map.expressions] for own in learned]
        )
        # Passive states are known, and reach neither the cost nor a learned state: a fenced pose.
        n_x, rows = len(self.states), self.known_rows
        active = self.cost_formula.uses[0, :n_x] | feature_map.uses[:, :n_x].any(axis=0)
        for _ in rows:
            active |= self.known_next.uses[active[rows], :n_x].any(axis=0)
        self.passive_states = [self.states[row] for row in rows if not active[row]]

    def _input_law(self, key: str, law: dict[str, str], *groups: list[Symbol]) -> Formulas:
        self.check_names(key, law, self.inputs)
        trims = zip(self.inputs, self.trim_input.tolist(), strict=True)
        texts = {f"{key}.{name}": law.get(name, repr(trim)) for name, trim in trims}
        return self._on_states(key, texts, *groups)

    def _on_states(self, key: str, texts: dict[str, str], *others: list[Symbol]) -> Formulas:
        """Expressions that may use `rate`. Where the state has no past, they are those at rest."""
        x, before = self.state_symbols, self._before
        allowed = [*x, *before, *(symbol for group in others for symbol in group)]
        parsed = [self.expression(text, where, allowed) for where, text in texts.items()]
        if self.memory or not any(part.has(*before) for part in parsed):
            return Formulas(parsed, x, *others)
        self.uses_rates, self._with_before[key] = True, Formulas(parsed, x, *others, before)
        at_rest = dict(zip(before, x, strict=True))
        return Formulas([part.xreplace(at_rest) for part in parsed], x, *others)

    def _explained(self, key: str, function: Callable[..., Any], *arguments: str) -> Any:
        try:
            return function(*arguments)
        except ExpressionError as error:
            raise self.error(key, error) from None

    def expression(self, text: str, key: str, allowed: Sequence[Symbol] | None = None) -> Expr:
        """`text` over the allowed symbols (states and inputs by default); errors name `key`."""
        allowed = self.state_symbols + self.input_symbols if allowed is None else allowed
        parsed = self._explained(key, self._scope.parse, text)
        if stray := parsed.free_symbols.difference(allowed):
            names = {symbol: name for name, symbol in self._symbols.items()} | self._past_names
            name = next(name for symbol, name in names.items() if symbol in stray)
            usable = [name for name, symbol in self._symbols.items() if symbol in allowed]
            raise self.error(
                key, f"cannot use '{name}' here: use {shorten(', '.join(usable), 300)}"
            )
        return parsed

    @cached_property
    def feature_lags(self) -> NDArray[np.intp]:
        """(n_phi,): how many steps into the past each feature reaches."""
        n_x, n_u = len(self.measured), len(self.inputs)
        lags = np.repeat([*range(self.memory + 1), 0], [n_x, *[n_x + n_u] * self.memory, n_u])
        return (self.feature_map.uses * lags).max(axis=1)

    def input_columns(self, index: int) -> list[int]:
        """The places in (state, input) of one input: as it acts now, then as it did before."""
        n_x, n_z = len(self.measured), len(self.states)
        return [n_z + index, *range(2 * n_x + index, n_z, n_x + len(self.inputs))]

    def step_cost(
        self,
        x: ArrayLike,
        u: ArrayLike,
        t: ArrayLike = 0.0,
        goal: Goal = None,
        before: ArrayLike | None = None,
    ) -> Array:
        """The cost of each state and input, at `t` seconds. `rate` needs the state `before`."""
        if before is None or "cost" not in self._with_before:
            return self.cost_formula(x, u, self.context(t, goal))[..., 0]
        return self._with_before["cost"](x, u, self.context(t, goal), before)[..., 0]

    def fallback_input(
        self, x: ArrayLike, t: ArrayLike = 0.0, goal: Goal = None, before: ArrayLike | None = None
    ) -> Array:
        """The user's recovery controller, before limits; trim for inputs that it leaves out.

        `rate` needs the state one step `before`, and is 0 without it.
        """
        if before is None or "fallback" not in self._with_before:
            return self.fallback_law(x, self.context(t, goal))
        return self._with_before["fallback"](x, self.context(t, goal), before)

    def context(self, t: ArrayLike = 0.0, goal: Goal = None) -> Array:
        """(..., 1 + n_goal): the time, then the goal. A mapping changes only what it names."""
        names = list(self.goal)
        if isinstance(goal, Mapping):
            for name in goal.keys() - names:
                raise UsageError(f"the goal {not_one_of(name, names)}")
            goal = [goal.get(name, default) for name, default in self.goal.items()]
        values = self.goal_values if goal is None else checked_vectors(goal, names, "the goal")
        context = np.empty((*np.shape(t), 1 + len(names)))
        context[..., 0], context[..., 1:] = t, values
        return context

    def limit_input(self, u: Array, previous: Array | None = None) -> Array:
        """The nearest input inside the limits, and within the rate limits of `previous`."""
        # On short vectors np.clip takes several times as long.
        if previous is not None:
            u = np.minimum(np.maximum(u, previous - self.max_change), previous + self.max_change)
        return np.minimum(np.maximum(u, self.input_bounds[0]), self.input_bounds[1])

    def energy(self, inputs: ArrayLike) -> float:
        """What these inputs, (..., n_u), take from the budget."""
        departures = np.subtract(inputs, self.trim_input) / self.input_scale
        return float(np.vdot(departures, departures))

    def basis_matrix(self, matrix: Array) -> Array:
        """(..., n_x, n_basis): all next states from the basis, for A of (..., n_learned, n_phi)."""
        n_phi = len(self.features)
        full = np.zeros((*matrix.shape[:-2], len(self.states), len(self.basis)))
        full[..., self.learned_rows, :n_phi] = matrix
        full[..., self.known_rows, n_phi + np.arange(len(self.known_rows))] = 1.0
        return full

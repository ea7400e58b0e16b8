"""Receding-horizon control: each step improves the last plan by a fixed amount of work."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from task_explore.control import ilqr
from task_explore.control.library import Library
from task_explore.control.observer import Observer
from task_explore.control.policy import Policy, checked_history
from task_explore.control.trajectories import Optimiser, Plan, stage_work
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, checked_vectors
from task_explore.task.task import Goal, Task

_STEP_SECONDS = 6e-4  # roughly, of iterations in a step; a search takes about twice that
_ROLLOUT_SECONDS = 3e-4  # roughly, the most to spend for each rollout that is asked for
_JUMP, _DRIFT = 0.25, 0.02  # spans off its plan: the robot needs a new plan; or to replan now
_UNSETTLED = 0.05  # of the spread of the step cost: a plan that ends so much higher has failed
_SEARCH_EVERY = 4  # steps, while it has
_BACKUPS = 320  # of the tail, for a new plan or a new goal
_NEIGHBOURS = 6  # library plans that a search tries


class MpcPolicy(Policy):
    """It remembers a plan for each robot of a batch, and replaces one that the state belies.

    A large batch whose time runs on shares the work: a robot follows its plan's own feedback law
    for a few steps, and replans in its turn, or sooner if it drifts off.
    """

    def __init__(self, task: Task, dynamics: Dynamics, library: Library) -> None:
        super().__init__(task, dynamics)
        self.library, steps = library, library.paths.shape[1] - 1
        x = library.paths[..., -len(task.states) - len(task.inputs) : -len(task.inputs)]
        noise = np.sqrt(np.diag(dynamics.noise) + dynamics.sensor_noise)
        self._span = np.maximum(np.median(np.ptp(x, axis=1), axis=0), 40 * noise) + 1e-9
        self.optimiser = Optimiser(task, dynamics.matrix, steps, library.price, self._span)
        self._work = steps * stage_work(task)
        self._iterations = int(np.clip(min(_STEP_SECONDS, task.dt / 8) / self._work, 2, 20))
        self._margin, self._known = _UNSETTLED * library.price, []
        for path, goal in zip(library.paths, library.goals, strict=True):
            self.optimiser.aim(task.context(0.0, goal))
            self._known.append(self.optimiser.held(self.optimiser.open_loop(path), _BACKUPS))
        self._plans: list[Plan] = []
        self._time, self._clock, self._calls, self._goal = np.inf, 0.0, 0, b""
        self._inputs: Array
        self.filters = task.memory > 0  # whether an observer stands before the plans
        self(task.start_state, 0)  # any compiling is done before the robot moves
        self._plans, self._sent, self._time = [], [], np.inf

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: the addresses of kernels mean nothing in another process."""
        return MpcPolicy, (self.task, self.dynamics, self.library)

    def __call__(
        self,
        x: ArrayLike,
        step: int | None = None,
        goal: Goal = None,
        *,
        time: float = 0.0,
        history: ArrayLike | None = None,
    ) -> Array:
        """As `Policy`, but `step` only sets the time, and the input keeps the rate limits too."""
        self._restart, self._previous = step == 0, None
        if history is not None and self.task.rate_limits:
            self._previous = [None, *checked_history(self.task, history, batch=True)][-1]
        if self.filters and np.size(x):
            x = checked_vectors(x, self.task.states, "the state", batch=True)
            states = x.reshape(-1, x.shape[-1])
            if self._restart or len(states) != len(self._plans) or (step or time) < self._clock:
                self._observer = Observer(self.task, self.dynamics, len(states))
            self._clock = step or time
            with np.errstate(all="ignore"):
                x = self._observer(states).reshape(x.shape)
        return super().__call__(x, step, goal, time=time, history=history)

    def plan(self, robot: int = 0) -> Plan:
        """The plan that the last input came from."""
        return self._plans[robot]

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        task, optimiser, count = self.task, self.optimiser, x.size // x.shape[-1]
        fresh = self._restart or count != len(self._plans) or context[0] < self._time
        if fresh:
            self._begin(count)
        previous = self._inputs
        if self._previous is not None:
            previous = np.broadcast_to(self._previous, (*x.shape[:-1], len(task.inputs)))
            previous = previous.reshape(self._inputs.shape)
        states = optimiser.state(np.ascontiguousarray(x).reshape(count, x.shape[-1]), previous)
        u = np.empty_like(self._inputs)
        astray = ilqr.follow(optimiser.problem.states, self._stages, self._tails, states, 1, u)
        goal = context[1:].tobytes()
        running = context[0] > self._time  # so these are the same robots, a step later
        new_goal, self._goal, self._time = fresh or goal != self._goal, goal, context[0]
        if new_goal or task.timed_cost:
            optimiser.aim(context)
        if optimiser.limited and (new_goal or not astray.max(initial=0.0) < _JUMP):
            # A far goal pulls harder on the limits than any in the library.
            pull = task.cost_formula(x, task.trim_input, context).max(initial=0) - self.library.late
            price = self.library.price
            optimiser.charge(np.clip(np.nan_to_num(pull), price, 1e4 * price))
        period = self._period(count) if running else 1
        for robot, (plan, off) in enumerate(zip(self._plans, astray.tolist(), strict=True)):
            turn, waiting = divmod(self._calls + robot, period)
            if waiting and (off < _DRIFT or waiting % 2) and not new_goal:
                continue
            due = not (waiting or turn % _SEARCH_EVERY)
            s, lost = states[robot], fresh or not (off < _JUMP or period > 1)
            if not fresh:
                backups = _BACKUPS if new_goal else optimiser.steps // 2
                optimiser.improved(
                    plan, s, 0 if lost else 2 if waiting else self._iterations, backups
                )
            lost |= plan.cost == np.inf and (due or period == 1)
            if lost or (due and not plan.late < self.library.late + self._margin):
                self._search(plan, s, context[1:], lost, turn // _SEARCH_EVERY)
            u[robot] = plan.stages[0, 0, len(s) :]
        self._calls += 1
        self._inputs = task.limit_input(u, previous) if task.rate_limits else u
        return self._inputs.reshape(*x.shape[:-1], len(task.inputs))

    def _begin(self, count: int) -> None:
        """Until it has a plan, a robot gets trim."""
        at_rest = np.append(np.zeros(self.optimiser.n_s), self.task.trim_input)
        still = self.optimiser.open_loop(at_rest)
        self._stages, self._tails = (
            np.repeat(a[None], count, 0) for a in (still.stages, still.tail)
        )
        self._plans = [Plan(*parts) for parts in zip(self._stages, self._tails, strict=True)]
        self._inputs, self._calls = np.tile(self.task.trim_input, (count, 1)), 0

    def _period(self, count: int) -> int:
        return max(min(count // 2, self.optimiser.steps // 6), 1)

    def _search(self, plan: Plan, s: Array, goal: Array, lost: bool, attempt: int) -> None:
        """Let the library's nearest plans compete with `plan`. If all diverge, it stays."""
        optimiser, steps, work = self.optimiser, self.optimiser.steps, self._iterations
        distances = optimiser.distances(self.library.paths, s, self._span)
        unlike = (self.library.goals - goal) / (np.ptp(self.library.goals, axis=0) + 1e-9)
        nearest = np.argsort(distances.min(axis=1) + (unlike * unlike).sum(axis=1))[:_NEIGHBOURS]
        if not lost:  # the plan has had this step's share of work, and rivals take turns
            nearest = nearest[[attempt % len(nearest)]]
        rivals = [
            optimiser.moved(self._known[index].copy(), s, int(distances[index].argmin()))
            for index in nearest
        ]
        rivals += [plan.copy()] * (lost and plan.cost < np.inf)
        best = optimiser.best(rivals, s, [(len(rivals), 0, 0), (2, work // 2, steps)])
        if best.cost == np.inf:
            best = optimiser.held(optimiser.open_loop(np.append(s, self.task.trim_input)), steps)
        # A rival only seems better while its tail is short, so it must win twice.
        for iterations, backups in ((0, 0), (work, _BACKUPS)):
            optimiser.improved(best, s, iterations, backups)
            if not (lost or (best.score < plan.score and best.late + self._margin < plan.late)):
                return
        if best.cost < np.inf:
            plan.stages[:], plan.tail[:], plan.cost, plan.late = vars(best).values()

    def affordable(self, rollouts: int) -> int:
        """How many episodes to simulate in place of so many, since each has its own plans."""
        work = self._work * (2 * self._iterations + 3 * self.task.horizon / self._period(64))
        return int(max(rollouts * min(_ROLLOUT_SECONDS / work, 1 / 16), min(rollouts, 8)))

    def describe(self) -> dict[str, Any]:
        return {"kind": "mpc", "look_ahead": self.optimiser.steps, "plans": len(self._known)}

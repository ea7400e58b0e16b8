"""The planner beside pytorch-mppi: CPU time to plan one episode equally well.

Both get the same model, budget and objective, tr(M (G + sum phi phi')^-1), and start with no
plan. MPPI's settings are the best of a grid on the very problem that it is timed on.
"""

import time
from importlib.util import find_spec
from itertools import product
from statistics import median

import numpy as np
import torch

from task_explore.exploration.objectives import WEIGHTED_A, Aim, task_driven_weight
from task_explore.exploration.planner import Planner
from task_explore.model import Model, planning_gram
from task_explore.plants.world import load_world
from task_explore.task.task import load_task
from task_explore.trials.run import Trial

QUALITY = 0.99  # of the planner's fall in the objective: what MPPI must reach
PATIENCE = 1.5  # s for each setting


class Objective:
    """The share by which a plan lowers the design objective, for batches of plans."""

    def __init__(self, model: Model) -> None:
        task = self.task = model.task
        self.root = torch.tensor(task_driven_weight(model))
        self.gram = torch.tensor(planning_gram(task, model.dynamics.gram))
        self.matrix = torch.tensor(model.matrix)
        self.phi = task.phi.on_tensors
        self.before = self._value(self.gram)

    def _value(self, gram):
        return (self.root * torch.linalg.solve(gram, self.root)).sum((-2, -1))

    def advance(self, x, u):
        return self.phi(x, u) @ self.matrix.T

    def gain(self, following, inputs):
        start = torch.tensor(self.task.start_state).expand_as(following[..., :1, :])
        features = self.phi(torch.cat([start, following[..., :-1, :]], dim=-2), inputs)
        return 1 - self._value(self.gram + features.mT @ features) / self.before

    def affordable(self, inputs):
        return inputs * (self.task.budget / inputs.square().sum((-2, -1), keepdim=True)).sqrt()

    def of_plan(self, inputs) -> float:
        states = [torch.tensor(self.task.start_state)]
        for u in inputs:
            states.append(self.advance(states[-1], u))
        return float(self.gain(torch.stack(states[1:]), inputs))


def plan(model: Model, objective: Objective, seed: int, once: bool) -> tuple[float, float]:
    """The planner's gain and seconds; `once` leaves out its further random starts."""
    task, aim = model.task, Aim(WEIGHTED_A, objective.root.numpy())
    started = time.process_time()
    planner = Planner(
        model, aim, np.zeros((0, len(task.inputs))), None, np.random.default_rng(seed)
    )
    if once:
        planner._starts = 1
    planner.prepare(task.start_state, task.budget)
    seconds = time.process_time() - started
    return objective.of_plan(torch.tensor(planner.plan)), seconds


def mppi_seconds(objective: Objective, wanted: float, setting: tuple, patience: float) -> float:
    """Until MPPI's plan gains `wanted`; infinite if it has not within `patience`."""
    from pytorch_mppi import MPPI

    class OnBudget(MPPI):
        def _bound_action(self, action):
            return objective.affordable(action)

        def _compute_total_cost_batch(self):
            # The objective has no cost on inputs, so MPPI's own term for one is left out.
            self._compute_perturbed_action_and_noise()
            self.cost_total = self._compute_rollout_costs(self.perturbed_action)[0]
            return self.cost_total

    task, (samples, spread, temperature) = objective.task, setting
    torch.manual_seed(0)
    controller = OnBudget(
        objective.advance,
        lambda x, u: torch.zeros(len(x), dtype=torch.float64),
        len(task.states),
        spread**2 * torch.eye(len(task.inputs), dtype=torch.float64),
        num_samples=samples,
        horizon=task.horizon,
        terminal_state_cost=lambda x, u: -objective.gain(x, u).reshape(-1) / wanted,
        lambda_=temperature,
    )
    seconds = 0.0
    while seconds < patience:
        started = time.process_time()
        controller.command(torch.tensor(task.start_state), shift_nominal_trajectory=False)
        seconds += time.process_time() - started
        if objective.of_plan(objective.affordable(controller.U)) >= wanted:
            return seconds
    return np.inf


def main(quick: bool = False) -> None:
    if not find_spec("pytorch_mppi"):
        print("skipped: pip install pytorch-mppi")
        return
    grid = list(product((64, 256, 1024), (0.3, 0.6, 1.2), (0.003, 0.02)))
    for name in "drone", "car":
        task = load_task(name)
        with Trial(task, load_world(task), estimator="least_squares", seed=1000) as trial:
            for _ in range(10):
                trial.episode()
            model = trial.learner.model(final=False)
        objective = Objective(model)
        for once in False, True:
            plans = [plan(model, objective, seed, once) for seed in range(9)]
            gain, ours = map(median, zip(*plans, strict=True))
            theirs, best = PATIENCE, None
            for setting in grid[:2] if quick else grid:
                if (seconds := mppi_seconds(objective, QUALITY * gain, setting, theirs)) < theirs:
                    theirs, best = seconds, setting
            print(
                f"{name}: planner{', one start,' * once} gains {gain:.4f} in {1e3 * ours:.2f} ms; "
                f"MPPI to {QUALITY:.0%} of its gain "
                f"{'' if best else 'over '}{1e3 * theirs:.0f} ms ({theirs / ours:.0f}x), with "
                f"(samples, spread, temperature) = {best}"
            )

"""The trial of a policy, on a cart whose task file is right, or hides something."""

import json

import numpy as np
import pytest

import task_explore as te
from task_explore.plants.world import parse_world
from task_explore.reports.run import write_results
from task_explore.runtime.options import Options
from task_explore.runtime.run_folder import open_run
from task_explore.runtime.saved import servable_model
from task_explore.trials.run import Trial
from task_explore.trials.session import ScoredRun, simulate_run

TASK = te.Task(
    """
dt: 0.05
horizon: 40
states: [p, v]
inputs: [force]
features: [p, v, force]
known: {p: p + dt*v}
goal: {target: 3}
cost: (p - target)**2 + 0.1*v**2 + 0.01*force**2
power: 1
fallback: {force: 4*(3 - p) - 3*v}
""",
    "cart",
)
PLAIN = "dynamics: {v: v + dt*(force - 0.2*v)}\nnoise: {std: {v: 0.005}}"
# Beyond any force that exploration can afford, and the fallback asks for, the drive gives way.
FOLDING = PLAIN.replace("force", "force - 12*max(force - 12.5, 0)")


def explored(world, episodes=3, seed=0):
    trial = Trial(TASK, parse_world(TASK, world, "world"), "random", seed=seed)
    for _ in range(episodes):
        trial.episode()
    return trial


def test_a_good_policy_passes_once_and_its_model_stays_as_it_was():
    trial = explored(PLAIN)
    before = trial.learner.model().to_json()
    flights = [flight for flight, _ in iter(trial.flight, None)]
    assert [flight.law for flight in flights] == ["fallback", "policy"]
    (found,) = trial.learner.trials
    assert found.passed and found.cost < found.fallback
    assert found.cost == pytest.approx(found.expected, rel=0.05)
    assert found.cost == pytest.approx(TASK.step_cost(*flights[1].flown[:2]).sum())
    assert trial.learner.model().to_json() == before
    trial.episode()
    assert trial.learner.begin_trial()


def test_a_failed_trial_is_learned_from_and_lowers_the_verdict():
    trial = explored(FOLDING)
    learner, before = trial.learner, trial.learner.model()
    assert "trial" not in " ".join(before.notes)
    trial.flight(), trial.flight()
    assert "the fallback only" in learner.trials[0].shortfall
    after = learner.model()
    assert after.verdict != "informative" and "failed its latest trial" in " ".join(after.notes)
    assert after.episodes == 3 and after.dynamics.transitions > before.dynamics.transitions


def test_a_policy_that_never_beats_the_fallback_is_not_served():
    learner = explored(PLAIN).learner
    while learner.begin_trial():
        x, sabotaged = TASK.start_state, learner.acceptance.due == "policy"
        for _ in range(TASK.horizon):
            u = learner.act(x) * (not sabotaged)
            learner.observe(x, u, x := x + 0.05 * np.array([x[1], u[0] - 0.2 * x[1]]))
        learner.end_episode()
    assert [trial.unfit for trial in learner.trials] == [True] * 3
    with pytest.raises(te.TaskExploreError, match="never served"):
        servable_model(learner.model().to_json(), "saved", TASK)


def test_the_fallback_finishes_a_flight_that_runs_away_and_the_rest_is_not_learned():
    learner = (trial := explored(PLAIN)).learner
    trial.flight(), learner.begin_trial()
    for step in range(10):
        x = np.array([0.0, 0.0 if step < 5 else 1e3])
        learner.observe(x, u := learner.act(x), x)
        assert (u == TASK.fallback_input(x)) == (step >= 5)
    learner.end_episode()
    assert learner.trials[0].unfit and learner.model(final=False).reach.max() < 10


def test_an_interrupted_flight_is_flown_again():
    acceptance = (trial := explored(PLAIN)).learner.acceptance
    flight, _ = trial.flight()
    assert acceptance.add(flight.episode, 40, "interrupted").trial is None
    assert acceptance.due == "policy"
    assert acceptance.add(flight.episode, 40, "aborted").trial.unfit


def test_a_run_explores_on_after_a_failed_trial_and_resumes_with_its_trials(tmp_path):
    (tmp_path / "world.yaml").write_text(FOLDING)
    given = {"out": str(tmp_path / "run"), "world": str(tmp_path / "world.yaml")}

    def run(**options):
        with open_run("run", TASK, Options(**given, **options)) as results:
            simulate_run(ScoredRun(results.folder, TASK), False, lambda _: None, write_results)
        return [(results.folder / name).read_text() for name in ("summary.json", "model.json")]

    text, model = run(explorer="random", episodes=4, target_excess=50.0)
    summary = json.loads(text)
    first = summary["trials"][0]
    assert not first["passed"] and summary["episodes"] > first["episodes"]
    assert summary["trial_time"] == pytest.approx(len(summary["trials"]) * 2 * 40 * 0.05)
    assert (summary["verdict"], summary["served_cost"]) == ("uninformative", None)
    text, again = run(resume=True)
    assert again == model and json.loads(text)["trials"] == summary["trials"]

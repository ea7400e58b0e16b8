"""What release 0.1.0 wrote still opens, fits and resumes, and its manual's programs still run.

data/released holds that release's own output, less the reports and pictures. Never regenerate it.
"""

import json
import re
import shutil
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from typer.testing import CliRunner

import task_explore as te
from task_explore.cli import build_app
from task_explore.logs.recorded import read_episodes
from task_explore.plants.world import load_world

RELEASED = Path(__file__).parent / "data/released"
PROGRAMS = dict(
    re.findall(r"## ([^\n]*)\n\n```python\n(.*?)```", (RELEASED / "manual.md").read_text(), re.S)
)
TRUTH = [[0, 0.99, 0.1, 0]]  # of world.yaml

# What the manual names outside its programs, by module.
SHOWN = {
    "": "Learner Model Model.from_json Task Episode NullSpaceAgent load_model load_task "
    "TaskExploreError TaskError DataError",
    ".errors": "UsageError",
    ".exploration.criteria": "weighted_a_optimal a_optimal d_optimal",
    ".exploration.dynamic_oed": "Design Played",
    ".exploration.policy_set": "min_eig learn_policy_set replay doubling_epochs",
    ".null_space.diagnosis": "AssumptionWarning",
    ".null_space.quadratic": "QuadraticFeatures",
}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


def command(words):
    result = CliRunner().invoke(build_app(), words.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def stored(path):
    return json.loads(Path(path).read_text())


def has(thing, names):
    attrgetter(*names.split())(thing)


@pytest.mark.parametrize("folder", ["run_lqr", "run_parametric", "launch", "fit"])
def test_a_model_opens_whole(folder):
    model, file = te.load_model(folder), stored(f"{folder}/model.json")
    assert {key: value for key, value in json.loads(model.to_json()).items() if key in file} == (
        file | {"version": json.loads(model.to_json())["version"]}
    )
    then = stored(f"{folder}/summary.json")
    assert model.predicted_excess == pytest.approx(then["predicted_excess"])
    assert model.expected_cost == pytest.approx(then["expected_cost"], rel=0.03)
    assert model.verdict == "informative"
    command(f"export {folder}")


def test_the_verdict_of_a_fit_is_found():
    assert te.load_model("fit_too_short/model.json").verdict == "uninformative"
    shutil.move("fit_unexcited/model.json", "alone.json")
    assert te.load_model("alone.json").verdict == "uninformative"


@pytest.mark.parametrize(("task", "folder"), [("cart", "run_lqr"), ("cart_pd", "run_parametric")])
def test_a_run_resumes(task, folder):
    before, journal = te.load_model(folder), Path(folder, "episodes.jsonl").read_bytes()
    command(f"run {task}.yaml --resume --out {folder} --episodes {before.episodes + 1}")
    after = te.load_model(folder)
    assert Path(folder, "episodes.jsonl").read_bytes().startswith(journal)
    assert after.dynamics.transitions == before.dynamics.transitions + 20
    np.testing.assert_allclose(after.matrix, TRUTH, atol=0.01)


@pytest.mark.parametrize("log", ["run_lqr", "launch/bag"])
def test_a_recording_fits(log):
    command(f"fit cart.yaml {log} --out again")
    then, now = te.load_model(Path(log).parts[0]), te.load_model("again")
    assert (now.dynamics.transitions, now.verdict) == (then.dynamics.transitions, "informative")
    np.testing.assert_allclose(now.matrix, then.matrix, atol=0.003)


def test_a_comparison_resumes():
    then = stored("compare/trials/random-sparse-0.json")
    command("compare cart.yaml --resume --out compare --trials 2 --workers 1")
    assert stored("compare/trials/random-sparse-0.json") == then
    assert stored("compare/summary.json")["rows"][0]["trials"] == 2


def test_a_model_free_policy_opens():
    policy = resolve_name("task_explore.null_space.policy.load_policy")("model_free/policy.json")
    gain = stored("model_free/policy.json")["gains"][0]
    assert policy([0.1, 0], 0) == pytest.approx(np.array(gain) @ [0.1, 0, 1])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_of_the_manual_runs_unchanged(name):
    if "gymnasium" in PROGRAMS[name]:
        pytest.importorskip("gymnasium")
    for folder in ("runs/drone-1", "runs/turtlebot"):
        shutil.copytree("launch", folder)
    given = read_episodes(Path("launch/bag"))[0]._asdict()  # what the pages' text supplies
    names = {"__name__": "__main__", "te": te, "task": te.load_task("cart.yaml"), **given}
    exec(PROGRAMS[name], names)
    if name == "bindings 1":
        assert len(names["episodes"]) == 3
    elif name == "dynamic-oed 2":
        has(names["design"], "episodes policies gram value gap sampling_error")
    elif name == "null-space 1":
        has(names["agent"], "ranks q_values diagnosis.deterministic diagnosis.linear")
        has(names["agent"], "diagnosis.messages")


def test_every_name_that_the_manual_shows_is_there():
    for module, names in SHOWN.items():
        has(resolve_name(f"task_explore{module}"), names)
    settings = resolve_name("task_explore.exploration.policy_set.Settings")()
    has(settings, "first_epoch least_eigenvalue min_eig_share gap_tolerance sampling_tolerance")

    model = te.load_model("run_lqr")
    has(model, "matrix standard_errors learned_states feature_names delay task episodes notes")
    has(model, "expected_cost predicted_excess hessian importance task_weight design_value")
    has(model, "stabilising reach")
    has(model.dynamics, "matrix covariance noise sensor_noise delay excited gram transitions")
    assert model.simulate([1, 0], [[1], [1]], history=[[0]])[1] == pytest.approx(
        model.predict([1, 0], [1])
    )

    task = te.Task(model.task.source, "a name for messages")
    has(task, "name dt horizon states inputs start goal define features cost power policy serve")
    has(task, "known known_entries nominal limits rate_limits fallback trim scale angles delay")
    has(task, "max_delay robot log start_state trim_input budget state_bounds input_bounds")
    assert task.phi([1, 2], [3]).tolist() == [1, 2, 3, 1]
    assert task.step_cost([1, 0], [0], t=0, goal=None) == 1
    assert task.fallback_input([1, 0], t=0, goal=None) == [0]
    assert task.limit_input(np.array([9.0]), previous=None) == [5]

    policy = model.policy()
    assert (policy.gains.shape, policy.stationary_gain.shape) == ((20, 1, 3), (1, 3))
    assert policy(np.zeros((7, 2)), step=0, goal=None, time=0.0, history=None).shape == (7, 1)
    assert policy.describe()["stationary_gain"] == policy.stationary_gain.tolist()
    parametric = te.load_model("run_parametric")
    assert parametric.policy().describe().keys() >= {"parameters", "inputs"}

    scorer = resolve_name("task_explore.trials.scoring.Scorer")(
        task, load_world(task, "world.yaml")
    )
    assert abs(scorer.score(model).excess) < 0.01
    mpc = resolve_name("task_explore.trials.mpc.PosteriorSamplingMpc")
    has(mpc(task, lambda: [1, 0], lambda u: [1, 0]).play(-np.eye(4)), "gram policy data")


def test_a_learner_takes_the_calls_and_the_explorer_that_the_manual_shows():
    class Steady:
        def aim(self, model, rng):
            return np.full((20, 1), 0.5)

    learner = te.Learner("cart.yaml", explorer=Steady(), estimator=None, seed=0, prior="run_lqr")
    u = learner.act([1, 0])
    assert u == [0.5]
    learner.observe([1, 0], u, [1, 0.05])
    learner.miss(u)
    has(learner.pilot, "step energy recovery_energy hindrance")
    learner.add_episode(learner.end_episode(history=[u]))
    assert learner.episodes == learner.model(final=False).episodes == 2
    assert learner.policy()([1, 0]) < 0

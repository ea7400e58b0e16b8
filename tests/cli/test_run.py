"""`task-explore run`, as a user runs it."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import task_explore as te
from task_explore.cli import build_app
from task_explore.errors import DataError, TaskError, UsageError
from task_explore.plants.world import load_world

DRONE = te.load_task("drone")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(arguments):
    result = CliRunner().invoke(build_app(), ["run", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def stored_episodes(folder):
    path = Path(folder, "episodes.jsonl")
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


def stopped_by(number, folder):
    """Start an endless run, and send it a signal once it has a few episodes."""
    command = [sys.executable, "-m", "task_explore", "run", "drone", "--episodes", "100000"]
    with subprocess.Popen([*command, "--out", folder], stderr=subprocess.PIPE) as process:
        try:
            deadline = time.monotonic() + 240
            while stored_episodes(folder) < 3:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            with pytest.raises(UsageError, match="still going"):
                run(f"drone --resume --out {folder}")
            process.send_signal(number)
            assert b"Traceback" not in process.communicate(timeout=240)[1]
        finally:
            process.kill()
    return process.returncode


def test_a_run_learns_the_drone_and_says_how_well():
    output = run("drone --episodes 12 --estimator least_squares --seed 1")
    found, model = summary("runs/drone-1"), te.load_model("runs/drone-1")
    assert (found["episodes"], found["backend"], found["status"]) == (12, "analytic", "finished")
    assert 0.99 * 6000 < found["energy"] <= found["budget"] == 6000
    assert found["predicted_excess"] == model.predicted_excess
    assert 0.05 < found["true_excess"] / found["predicted_excess"] < 8
    assert [point["episodes"] for point in found["curve"]] == list(range(1, 13))
    assert 6 <= found["episodes_needed"] <= 16  # half the excess takes about twice the data
    gravity = model.matrix[5, -1]
    assert abs(gravity + 0.98) < 4 * model.standard_errors[5, -1] < 0.3
    assert "True excess cost" in output and "more episodes" in output
    files = {"model.json", "summary.json", "report.html", "settings.json", "episodes.jsonl"}
    assert set(contents("runs/drone-1")) == files | {"flights.jsonl"}


def test_a_result_is_never_overwritten():
    run("drone --episodes 1")
    before = contents("runs/drone-1")
    with pytest.raises(UsageError, match=r"already holds a result.*--resume"):
        run("drone --out runs/drone-1")
    for option in ("--seed 5", "--explorer random", "--prior runs/drone-1", "--backend pybullet"):
        with pytest.raises(UsageError, match=r"resume"):
            run(f"drone --resume --out runs/drone-1 {option}")
    with pytest.raises(UsageError, match="another task"):
        run("car --resume --out runs/drone-1")
    run("drone --episodes 1")
    assert contents("runs/drone-1") == before == contents("runs/drone-2")


def test_after_kill_9_a_resumed_run_equals_an_unbroken_one():
    assert stopped_by(signal.SIGKILL, "out") == -signal.SIGKILL
    journal, kept = Path("out/episodes.jsonl"), stored_episodes("out")
    assert kept - 1 <= te.load_model("out").episodes <= kept
    whole = journal.read_bytes().rpartition(b"\n")[0] + b"\n"
    journal.write_bytes(whole + b'{"energy": 499.9, "recov')
    run(f"drone --out out --resume --episodes {kept + 2}")
    assert journal.read_bytes().startswith(whole) and stored_episodes("out") == kept + 2
    run(f"drone --out unbroken --episodes {kept + 2}")
    assert contents("out") == contents("unbroken")


def test_ctrl_c_keeps_the_data_and_writes_the_report():
    assert stopped_by(signal.SIGINT, "out") == 130
    assert summary("out")["status"] == "interrupted"
    assert summary("out")["episodes"] == te.load_model("out").episodes == stored_episodes("out")
    assert "was interrupted" in Path("out/report.html").read_text()


def test_a_run_stops_at_its_target_and_can_go_on_beyond():
    run("drone --target-excess 30 --estimator least_squares --out out")
    found = summary("out")
    assert found["status"] == "target reached" and 2 < found["episodes"] < 15
    assert found["predicted_excess"] <= 30 < found["curve"][-3]["predicted_excess"]
    run("drone --resume --out out --episodes 15")
    assert (summary("out")["episodes"], summary("out")["estimator"]) == (15, "least_squares")


def test_a_fitted_model_serves_as_the_world_and_as_a_prior():
    run("drone --episodes 8 --estimator least_squares --out first")
    first, x, u = te.load_model("first"), np.arange(6.0), np.ones(3)
    world = load_world(DRONE, "first/model.json")
    np.testing.assert_allclose(world.next_state(x, u), first.predict(x, u))
    np.testing.assert_array_equal(world.noise, first.dynamics.noise)
    with pytest.raises(TaskError, match="was fitted with states"):
        load_world(te.load_task("car"), "first/model.json")

    run("drone --episodes 1 --world first/model.json --prior first/model.json --out second")
    Path("first/model.json").unlink()
    run("drone --episodes 2 --resume --out second")
    assert te.load_model("second").dynamics.transitions == 10 * DRONE.horizon


def test_a_world_that_breaks_down_keeps_the_episodes_before():
    # About one episode in seven gets this far along x.
    text = load_world(DRONE).source.replace("px + dt*vx", "px + dt*vx + 1e-9*sqrt(9 - px)")
    Path("world.yaml").write_text(text)
    with pytest.raises(DataError, match="undefined at px"):
        run("drone --world world.yaml --explorer random --episodes 200 --out out")
    assert summary("out")["status"] == "failed"
    assert summary("out")["episodes"] == stored_episodes("out") > 0


def test_a_vehicle_reports_its_resets_apart():
    output = run("quadrotor --episodes 3 --backend pybullet --out out")
    found = summary("out")
    assert found["backend"] == "pybullet" and found["true_excess"] is None
    assert found["reset_time"] > 0 and found["reset_energy"] > 0
    assert found["energy"] <= found["budget"] and found["steps_outside_limits"] == 0
    assert "Reset energy" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("drone --explorer randm", "did you mean 'random'"),
        ("drone --estimator sparce", "did you mean 'sparse'"),
        ("drone --target-excess 0", "a cost above 0"),
        ("drone --target-excess inf", "a cost above 0"),
        ("drone --world nowhere.yaml", "no such world file"),
        ("drone --world car", "the name 'gas'"),
        ("drone --prior nowhere.json", "no such file"),
        ("drone --resume", "needs --out"),
        ("drone --resume --out nowhere", "holds no run"),
        ("drone --window --out out", "only the PyBullet vehicles"),
        ("drone --robot", "only simulates"),
    ],
)
def test_a_wrong_option_is_explained_and_leaves_nothing_behind(arguments, message):
    with pytest.raises(te.TaskExploreError, match=message):
        run(arguments)
    assert not list(Path().iterdir())

"""`fit`, `inspect` and `export`, as a user calls them."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from sensor_msgs.msg import JointState
from typer.testing import CliRunner

import task_explore as te
from benchmarks._synthetic_logs import GAINS, commands, drive, records, write_bag, write_csv
from task_explore.bindings.messages import JOINT_STATE
from task_explore.bindings.transitions import TransitionWriter, episode_transitions
from task_explore.cli import build_app
from task_explore.logs.recorded import standard_types
from task_explore.logs.recording import Recording
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world

RUN = drive(commands(600, 6))
HOSTILE = "<img src=x onerror=alert(1)> $a^$ [b]\x1b[2J"


def cli(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).output


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Two logs fitted and a third predicted, with hostile names wherever a file can hold one."""
    folder = tmp_path_factory.mktemp("fit")
    task = te.load_task("diff_drive").source.replace("name: diff_drive", 'name: "</title><script>"')
    (folder / "task.yaml").write_text(task)
    table = write_csv(folder / f"{HOSTILE}.csv", RUN)
    bag = write_bag(folder / "bag", records(RUN, RUN.times + 0.5))
    other = write_csv(folder / "other.csv", drive(commands(300, 9, seed=1), seed=1))
    out = folder / "out"
    return out, cli("fit", folder / "task.yaml", table, bag, "--validate", other, "--out", out)


def test_the_saved_model_has_the_gain_and_the_delay(result):
    model, summary = te.load_model(result[0]), summary_of(result[0])
    states = model.simulate(np.zeros(5), np.tile([0.1, 1.0], (100, 1)))
    np.testing.assert_allclose(states[-1, 3:], GAINS * [0.1, 1.0], rtol=0.02)
    assert (model.delay, summary["verdict"], summary["backend"]) == (2, "informative", "log")
    assert all(e["model"] < e["hold_last"] / 3 for e in summary["validation_on_other_logs"])
    assert "0.500 s ahead" in result[1]
    assert "\x1b" not in result[1]


def test_the_next_experiment_keeps_to_the_budget_and_the_limits(result):
    task = te.load_task("diff_drive")
    inputs = np.loadtxt(result[0] / "next_experiment.csv", delimiter=",", skiprows=1)[:, 1:3]
    assert len(inputs) == task.horizon
    assert 0.3 * task.budget < task.energy(inputs) <= task.budget * (1 + 1e-8)
    assert (np.abs(inputs) <= task.input_bounds[1]).all()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_shows_names_as_text_and_needs_no_network(result, tmp_path):
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{each}" for each in quiet)]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path}", "--dump-dom"]
    page = subprocess.run(
        ["chromium", *flags, (result[0] / "report.html").as_uri()],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    ).stdout
    tags, links, words = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for key, value in attributes if key.endswith(("src", "href")))

        def handle_data(self, data):
            words.append(data)

    Reader().feed(page)
    assert not {"script", "img", "link"} & set(tags)
    assert tags.count("svg") == 4
    assert all(link.startswith("#") for link in links)
    assert HOSTILE[:36] in "".join(words)
    assert "</title><script>: fitted to logs" in words


def test_a_result_is_never_overwritten_and_a_failure_leaves_nothing(result, tmp_path):
    (tmp_path / "empty.csv").write_text("t,v,omega,v_cmd,omega_cmd\n")
    with pytest.raises(te.TaskExploreError, match="never overwritten"):
        cli("fit", "diff_drive", tmp_path / "empty.csv", "--out", result[0])
    with pytest.raises(te.DataError, match="nothing to fit"):
        cli("fit", "diff_drive", tmp_path / "empty.csv", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_robot_at_rest_gets_a_model_that_says_not_to_use_it(tmp_path):
    rows = [f"{0.05 * k:.2f},0,0,0,0" for k in range(300)]
    (tmp_path / "rest.csv").write_text("\n".join(["t,v,omega,v_cmd,omega_cmd", *rows]))
    assert "uninformative" in cli(
        "fit", "diff_drive", tmp_path / "rest.csv", "--out", tmp_path / "o"
    )
    assert te.load_model(tmp_path / "o").verdict == "uninformative"
    assert "do not use this model" in te.load_model(tmp_path / "o").notes[0]


def test_a_fitted_model_starts_a_run(result, tmp_path):
    cli("run", "diff_drive", "--prior", result[0], "--episodes", 1, "--out", tmp_path)
    fitted, continued = te.load_model(result[0]), te.load_model(tmp_path)
    assert continued.dynamics.transitions > fitted.dynamics.transitions
    cli("fit", "diff_drive", tmp_path, "--out", tmp_path / "again")
    assert te.load_model(tmp_path / "again").to_json() == continued.to_json()
    flipped = fitted.task.source.replace("v: twist.twist.linear.x", "v: -twist.twist.linear.x")
    (tmp_path / "flipped.yaml").write_text(flipped)
    with pytest.raises(te.DataError, match="other states, inputs or bindings"):
        cli("fit", tmp_path / "flipped.yaml", tmp_path, "--out", tmp_path / "flipped")


def test_bumps_gives_the_learners_model_from_its_bag_and_from_a_table(tmp_path):
    task, types = te.load_task("bumps"), standard_types()
    learner = te.Learner(task, estimator="least_squares", seed=3)
    plant, rows = make_plant(task, load_world(task), 3), []
    with Recording(tmp_path / "bag", task, {"estimator": "least_squares", "seed": 3}) as bag:
        bag.add_topic("/a/transition", JOINT_STATE)
        for index in range(20):
            x = plant.reset()
            for step in range(task.horizon):
                u = learner.act(x)
                rows.append([step * task.dt, *x, *u])
                learner.observe(x, u, x := plant.step(u))
            rows.append([task.horizon * task.dt, *x, 0])
            for row in episode_transitions(index, learner.end_episode()):
                sent = TransitionWriter(task).write(JointState(), row)
                values = np.array(sent.position)
                twin = types.types[JOINT_STATE](
                    sent.header, sent.name, values, values[:0], values[:0]
                )
                bag.write("/a/transition", bytes(types.serialize_cdr(twin, JOINT_STATE)))
    model = learner.model(final=True)
    assert (model.matrix[0, 2:] < -1).any()  # it hit a bump

    cli("fit", "bumps", tmp_path / "bag", "--out", tmp_path / "a")
    assert te.load_model(tmp_path / "a").to_json() == model.to_json()
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="t,x,u")
    cli(
        "fit",
        "bumps",
        tmp_path / "log.csv",
        "--estimator",
        "least_squares",
        "--out",
        tmp_path / "b",
    )
    np.testing.assert_allclose(te.load_model(tmp_path / "b").matrix, model.matrix, atol=1e-7)


@pytest.mark.parametrize("kind", ["bag", "table"])
def test_a_drafted_task_fits_the_log_that_it_was_drafted_from(tmp_path, kind):
    if kind == "bag":
        log, options = write_bag(tmp_path / "bag", records(RUN)), []
    else:
        log, options = write_csv(tmp_path / "log.csv", RUN), ["--state", "V", "--state", "omega"]
    listing = cli("inspect", log, "--out", tmp_path / "task.yaml", *options)
    assert "600 samples, 20 Hz" in listing
    cli("fit", tmp_path / "task.yaml", log, "--out", tmp_path / "out")
    gains = [each["gain"] for each in summary_of(tmp_path / "out")["responses"]]
    np.testing.assert_allclose(gains, GAINS, rtol=0.02)
    with pytest.raises(te.TaskExploreError, match="never overwritten"):
        cli("inspect", log, "--out", tmp_path / "task.yaml")


def test_exported_files_agree_with_the_model(result, tmp_path):
    model = te.load_model(result[0])
    cli("export", result[0], "--out", tmp_path)
    document, arrays = (
        json.loads((tmp_path / "export.json").read_text()),
        np.load(tmp_path / "export.npz"),
    )
    assert all(np.array_equal(arrays[key], document[key]) for key in arrays)
    assert np.array_equal(arrays["gains"], model.policy().gains)
    z = np.zeros(len(arrays["z"]))
    for u in RUN.commands[:30]:
        z = arrays["A"] @ z + arrays["B"] @ u + arrays["offset"]
    np.testing.assert_allclose(z[:2], model.simulate(np.zeros(5), RUN.commands[:30])[-1, 3:])
    with pytest.raises(te.TaskExploreError, match="never overwritten"):
        cli("export", result[0], "--out", tmp_path)

"""The real graph on results of release 0.1.0, and on task files that were edited since."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import AccelStamped
from sensor_msgs.msg import JointState

import task_explore as te
from task_explore.logs.recorded import read_episodes


@pytest.fixture(autouse=True)
def _in_a_copy(lab, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "data/released", lab.folder, dirs_exist_ok=True)
    monkeypatch.chdir(lab.folder)


def edit(file, old, new):
    Path("edited.yaml").write_text(Path(file).read_text().replace(old, new))


def test_a_launch_resumes_from_its_bag_alone_but_not_with_a_flipped_sign(lab):
    before = read_episodes(Path("launch/bag"))
    Path("launch/episodes.jsonl").unlink()
    edit("cart.yaml", "x: force", "x: -force")
    options = "--resume", "--out", "launch", "--episodes", 4
    flipped = lab.command("launch", "edited.yaml", *options)
    assert flipped.finish() == 2 and "'force' has another field, sign" in flipped.output

    graph = lab.command("launch", "cart.yaml", *options)
    assert graph.finish() == 0, graph.output
    np.testing.assert_equal(read_episodes(Path("launch/bag"))[:-1], before)
    model = te.load_model("launch")
    assert model.dynamics.transitions == 80
    assert model.matrix[0, 2] == pytest.approx(0.1, abs=0.005)


def test_the_gains_that_are_served_follow_an_edited_cost(lab):
    assert te.load_model("run_parametric").policy()([1, 0]) == [-5]
    edit("cart_pd.yaml", "0.01*force**2", "10*force**2")
    commands = lab.listen(AccelStamped, "/sim_edited/cmd_accel")
    options = "--world", "world.yaml", "--namespace", "edited", "--keep-serving"
    graph = lab.command("launch", "edited.yaml", "--model", "run_parametric", *options)
    lab.until(lambda: sum(message.accel.linear.x != 0 for message in commands) > 20)
    assert "cost changed since run_parametric was saved" in graph.output
    assert max(abs(message.accel.linear.x) for message in commands) < 1


def test_the_controller_alone_follows_an_edited_task(lab):
    edit("cart_pd.yaml", "0.01*force**2", "10*force**2")
    words = "--ros-args", "-p", "model:=run_parametric", "-p", "task:=edited.yaml"
    lab.start(sys.executable, "-m", "task_explore.nodes.controller", *words)
    states, inputs = (
        lab.node.create_publisher(JointState, "/state", 1),
        lab.listen(JointState, "/input"),
    )
    state = JointState(name=["p", "v"], position=[1.0, 0.0])
    lab.until(lambda: states.publish(state) or lab.idle(0.1) or inputs)
    assert abs(inputs[0].position[0]) < 1


def test_an_uninformative_model_starts_no_node(lab):
    graph = lab.command("launch", "cart.yaml", "--model", "fit_too_short", "--world", "world.yaml")
    assert graph.finish() == 2 and "is uninformative" in graph.output

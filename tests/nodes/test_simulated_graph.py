"""Simulated graphs, as real processes."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from geometry_msgs.msg import WrenchStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64, Float64MultiArray

import task_explore as te
from task_explore.logs.recorded import read_episodes
from task_explore.nodes.base import latched
from task_explore.runtime.vectors import get_stamp

TASK = Path(__file__).with_name("stand_in.yaml")
WORLD = """
dynamics: {x: x + dt*vx, y: y + dt*vy, vx: 0.95*vx + 0.12*fx, vy: 0.95*vy + 0.12*fy}
noise: {std: {vx: 0.004, vy: 0.004}}
"""


def write(lab, name, text):
    (lab.folder / name).write_text(text)
    return name


def summary(lab, name):
    return json.loads((lab.folder / name / "summary.json").read_text())


def same_model(lab, first, second):
    return len({(lab.folder / name / "model.json").read_text() for name in (first, second)}) == 1


def test_two_graphs_at_once_each_give_the_model_of_run(lab):
    # The second has a driven reset, a delay, lost messages, a field that rounds, absolute topics.
    text = TASK.read_text().replace("reset: none", "reset: fallback")
    driven = write(lab, "task.yaml", text.replace("x: pose.pose", "x: 0.3*pose.pose"))
    lossy = write(lab, "world.yaml", WORLD + "delay: 1 step\ndropped: 5%\n")
    jobs = {
        "drone": ("drone", "--episodes", 4, "--seed", 3),
        "puck": (driven, "--world", lossy, "--episodes", 4, "--estimator", "least_squares"),
    }
    figures = {
        space: [
            lab.listen(kind, f"{space}/task_explore/model/{name}", latched())
            for kind, name in (
                (Float64MultiArray, "matrix"),
                (Float64MultiArray, "hessian"),
                (Float64, "predicted_excess"),
            )
        ]
        for space in ("/sim", "/sim_2")
    }
    escaped = lab.listen(WrenchStamped, "/puck/push")
    graphs = [lab.command("launch", *words, "--out", name) for name, words in jobs.items()]
    lab.until(lambda: all(graph.poll() is not None for graph in graphs))
    assert [graph.returncode for graph in graphs] == [0, 0], [graph.output for graph in graphs]
    assert escaped == []
    runs = [lab.command("run", *words, "--out", f"{name}_run") for name, words in jobs.items()]
    assert [run.finish() for run in runs] == [0, 0]

    for name in jobs:
        assert same_model(lab, name, f"{name}_run")
        assert len(read_episodes(lab.folder / name / "bag")) == summary(lab, name)["episodes"] == 4
        for key in ("energy", "recovery_energy", "reset_energy", "reset_time"):
            assert summary(lab, name)[key] == pytest.approx(summary(lab, f"{name}_run")[key])
        model = te.load_model(lab.folder / name)
        matrix, hessian, excess = next(
            [topic[-1] for topic in topics]
            for topics in figures.values()
            if len(topics[0][-1].data) == model.matrix.size
        )
        shape = [dimension.size for dimension in matrix.layout.dim]
        assert np.array_equal(np.reshape(matrix.data, shape), model.matrix)
        assert np.allclose(hessian.data, model.hessian.ravel())
        assert excess.data == pytest.approx(model.predicted_excess)
    served = summary(lab, "drone")["served_cost"]
    assert served == pytest.approx(summary(lab, "drone_run")["served_cost"], rel=0.25)


def test_a_run_survives_kill_and_ctrl_c_and_resumes_to_its_target(lab):
    lab.watch("/sim/task_explore")

    def learned():
        return int(lab.status.get("estimator", {}).get("episodes", 0))

    lab.fresh = True  # the launcher's own way of starting nodes, which must end with it
    graph = lab.command("launch", "drone", "--episodes", 5000, "--out", "run")
    lab.fresh = False
    lab.until(lambda: learned() >= 1)
    assert lab.call("pause", "/sim/task_explore").success
    lab.idle(0.3)
    paused = learned()
    lab.idle(0.7)
    assert learned() <= paused + 1
    assert lab.call("start", "/sim/task_explore").success
    lab.until(lambda: learned() >= paused + 2)
    nodes = list(graph.nodes().values())
    graph.nodes()["recorder"].kill()
    graph.kill()
    lab.until(lambda: not any(map(is_alive, nodes)))
    kept = len(read_episodes(lab.folder / "run/bag"))
    assert kept >= te.load_model(lab.folder / "run").episodes >= learned()

    graph = lab.command("launch", "drone", "--resume", "--out", "run")
    lab.until(lambda: learned() >= kept + 2)
    graph.interrupt()
    lab.idle(0.05)
    graph.interrupt()
    assert graph.finish() == 130
    assert "Traceback" not in graph.output
    stopped = summary(lab, "run")
    assert stopped["status"] == "interrupted"
    assert stopped["episodes"] >= kept + 2

    target = stopped["predicted_excess"] * 0.8
    graph = lab.command("launch", "drone", "--resume", "--out", "run", "--target-excess", target)
    assert graph.finish() == 0, graph.output
    ended = summary(lab, "run")
    assert (ended["status"], ended["predicted_excess"] <= target) == ("target reached", True)
    assert len(read_episodes(lab.folder / "run/bag")) == ended["episodes"] > stopped["episodes"]
    unbroken = lab.command("run", "drone", "--episodes", ended["episodes"], "--out", "unbroken")
    assert unbroken.finish() == 0
    assert same_model(lab, "run", "unbroken")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_real_time_from_a_prior_and_the_end_of_the_simulator(lab, puck_model):
    puck_model.save(lab.folder / "prior.json")
    lab.watch("/sim_a/task_explore")
    commands = lab.listen(WrenchStamped, "/sim_a/puck/push")
    graph = lab.command(
        *("launch", TASK, "--world", write(lab, "world.yaml", WORLD), "--namespace", "a"),
        *("--real-time", "--keep-serving", "--prior", "prior.json", "--grace", 5, "--out", "run"),
    )
    lab.until(lambda: lab.status.get("estimator", {}).get("episodes") == "1")
    assert lab.call("serve", "/sim_a/task_explore").success
    lab.until(lambda: (lab.folder / "run/report.html").exists() and lab.phase() == "serve")
    served = len(commands)
    lab.until(lambda: len(commands) > served + 20)
    assert np.median(np.diff(list(map(get_stamp, commands)))) == pytest.approx(1e8, rel=0.1)
    graph.nodes()["simulator"].kill()
    assert graph.finish() == 1
    assert "simulator was ended by signal 9" in graph.output
    assert te.load_model(lab.folder / "run").dynamics.transitions > puck_model.dynamics.transitions


def test_the_controller_serves_a_saved_model_alone(lab, puck_model):
    puck_model.save(lab.folder / "model.json")
    module = "task_explore.nodes.controller"
    controller = lab.start(sys.executable, "-m", module, "--ros-args", "-p", "model:=model.json")
    states = lab.node.create_publisher(JointState, "/state", 1)
    inputs = lab.listen(JointState, "/input")

    def ask(**state):
        states.publish(JointState(name=list(state), position=list(state.values())))
        lab.idle(0.1)

    lab.until(lambda: ask(x=0.1) or "the state lacks y, vx, vy" in controller.output)
    lab.until(lambda: ask(vy=0.0, vx=0.1, y=0.0, x=0.2) or inputs)
    assert inputs[0].name == ["fx", "fy"]
    assert list(inputs[0].position) == pytest.approx(puck_model.policy()([0.2, 0, 0.1, 0]))
    controller.interrupt()
    assert controller.finish() == 0


def test_a_simulated_node_refuses_a_namespace_that_a_robot_could_have(lab):
    module = "task_explore.nodes.supervisor"
    supervisor = lab.start(sys.executable, "-m", module, "--ros-args", "-p", "task:=drone")
    assert supervisor.finish() == 2
    assert "could reach a real robot" in supervisor.output


@pytest.mark.skipif(
    not shutil.which("ros2") or "task_explore" not in os.environ.get("AMENT_PREFIX_PATH", ""),
    reason="needs `ros2 launch`, and a sourced colcon workspace with this package",
)
def test_ros2_launch(lab):
    def ros2_launch(*words):
        return lab.start("ros2", "launch", "task_explore", *words)

    refused = ros2_launch("robot.launch.py", f"task:={TASK}", "dryrun:=true")
    assert refused.finish() == 1
    assert "did you mean 'dry_run'" in refused.output
    graph = ros2_launch("car_sim.launch.py", "episodes:=2", "out:=a run: 1")
    assert graph.finish() == 0, graph.output
    assert summary(lab, "a run: 1")["episodes"] == 2

    lab.watch("/sim/task_explore")
    graph = ros2_launch("drone_sim.launch.py", "episodes:=5000", "out:=stopped")
    lab.until(lambda: int(lab.status.get("estimator", {}).get("episodes", 0)) >= 3)
    graph.interrupt()
    assert graph.finish() == 0
    assert graph.output.count("finished cleanly") == 6, graph.output
    assert summary(lab, "stopped")["status"] == "interrupted"

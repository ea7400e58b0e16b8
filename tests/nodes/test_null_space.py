import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from task_explore.errors import UsageError
from task_explore.nodes.null_space_setup import prepared
from task_explore.null_space.policy import load_policy
from task_explore.null_space.training import train
from task_explore.runtime.options import Options
from task_explore.trials.model_free import set_up

EXAMPLES = Path(__file__).parents[2] / "examples/null_space"
TASK, WORLD = EXAMPLES / "double_integrator.yaml", EXAMPLES / "double_integrator_world.yaml"
PREFIXES = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
INSTALLED = any(Path(prefix, "lib/task_explore/null_space").is_file() for prefix in PREFIXES)


def test_graph_learns_without_noise_or_limits_and_serves_inside_them(lab, tmp_path):
    task, world, out = tmp_path / "task.yaml", tmp_path / "world.yaml", tmp_path / "out"
    task.write_text(TASK.read_text() + "Limits: {a: [-2, 2]}\nrate limits: {a: 1}\n")
    world.write_text(WORLD.read_text() + "noise: {std: 0.1}\n")
    process = lab.command("null-space", task, "--world", world, "--out", out, "--launch")
    assert process.finish() == 0, process.output

    setup, environment = set_up(str(task), {"seed": 0, "world": world})
    alone = train(setup.training.player, environment)
    summary, policy = (
        json.loads((out / "summary.json").read_text()),
        load_policy(out / "policy.json"),
    )
    np.testing.assert_allclose(summary["rewards"], alone.rewards, rtol=1e-9)
    state, cost = environment.reset(), 0.0
    for step in range(20):
        state, reward, _ = environment.step(policy(state, step))
        cost -= reward
    assert summary["served_cost"] == pytest.approx(cost)
    assert cost > 1.01 * summary["last_cost"]
    assert "left those of a" in process.output


@pytest.mark.skipif(
    not (shutil.which("ros2") and INSTALLED), reason="needs ros2 launch and a sourced colcon build"
)
def test_launch_file_serves_the_drone_at_its_learned_cost(lab, tmp_path):
    process = lab.start(
        "ros2",
        "launch",
        "task_explore",
        "null_space.launch.py",
        "episodes:=4",
        f"out:={tmp_path}/o",
    )
    assert process.finish() == 0, process.output
    summary = json.loads((tmp_path / "o/summary.json").read_text())
    assert summary["served_cost"] == pytest.approx(summary["last_cost"])


def test_a_robot_is_refused(lab):
    with pytest.raises(UsageError, match="never drives"), prepared(Options("drone", robot=True)):
        pass
    node = lab.start(
        sys.executable, "-m", "task_explore.nodes.null_space", "--ros-args", "-p", "robot:=true"
    )
    assert node.finish() == 2
    assert "never drives a real robot" in node.output

"""The launch files under the genuine `ros2 launch`, from a colcon build of this tree."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from geometry_msgs.msg import WrenchStamped
from rosbags.highlevel import AnyReader

pytestmark = pytest.mark.skipif(
    not (shutil.which("ros2") and shutil.which("colcon")), reason="needs ros2 launch and colcon"
)

ROOT = Path(__file__).parents[2]
PUCK = Path(__file__).with_name("stand_in.yaml")
PARENT = """
<launch>
  <group>
    <push_ros_namespace namespace="puck"/>
    <set_remap from="wrench" to="push"/>
    <set_parameter name="seed" value="7"/>
    <include file="$(find-pkg-share task_explore)/launch/{file}">{arguments}</include>
  </group>
</launch>
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    skipped = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "install", "runs")
    shutil.copytree(ROOT, folder / "src/task_explore", ignore=skipped)
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=folder, check=True)
    return folder


@pytest.fixture
def launch(lab, workspace):
    script = f'. {workspace}/install/local_setup.bash && exec ros2 launch "$@"'
    lab.environment |= {"ROS_LOG_DIR": str(lab.folder / "log")}
    return lambda *words: lab.start("bash", "-c", script, "bash", *words)


def parent(lab, file, **given):
    arguments = "".join(f'<arg name="{name}" value="{value}"/>' for name, value in given.items())
    (lab.folder / "parent.launch.xml").write_text(PARENT.format(file=file, arguments=arguments))
    return lab.folder / "parent.launch.xml"


def summary(lab):
    return json.loads((lab.folder / "out/summary.json").read_text())


def bag_topics(lab):
    with AnyReader([lab.folder / "out/bag"]) as reader:
        return set(reader.topics)


@pytest.mark.parametrize("name", ["drone", "car"])
def test_a_simulation_takes_a_parameters_file_and_ends_by_itself(lab, launch, name):
    (lab.folder / "p.yaml").write_text("task_explore: {ros__parameters: {episodes: 9, out: out}}")
    process = launch(
        "task_explore",
        f"{name}_sim.launch.py",
        "params_file:=p.yaml",
        "episodes:=2",
        "explorer:=random",
    )
    assert process.finish() == 0, process.output
    assert (summary(lab)["task"], summary(lab)["episodes"]) == (name, 2)


def test_the_model_free_graph(lab, launch):
    folder = ROOT / "examples/null_space"
    files = (
        f"task:={folder}/double_integrator.yaml",
        f"world:={folder}/double_integrator_world.yaml",
    )
    process = launch("task_explore", "null_space.launch.py", *files, "out:=out")
    assert process.finish() == 0, process.output
    assert summary(lab)["served_cost"] == pytest.approx(summary(lab)["last_cost"], rel=1e-3)


def test_an_included_robot_follows_the_namespace_the_remapping_and_the_parameters(lab, launch):
    text = PUCK.read_text().replace("/puck/pose", "pose").replace("/puck/push", "wrench")
    (lab.folder / "task.yaml").write_text(text)
    (lab.folder / "p.yaml").write_text("/**: {ros__parameters: {task: task.yaml, grace: 5}}")
    lab.stand_in()
    lab.watch("/puck/task_explore")
    commands = lab.listen(WrenchStamped, "/puck/push")
    process = launch(parent(lab, "robot.launch.py", params_file="p.yaml", out="out", episodes=9))
    lab.until(lambda: lab.idle(0.05) or lab.call("start", "/puck/task_explore").success)
    lab.until(lambda: int(lab.status.get("estimator", {}).get("episodes", 0)) > 0)
    assert commands
    assert not any("wrench" in name for name, _ in lab.node.get_topic_names_and_types())
    process.interrupt()
    process.finish()
    assert summary(lab)["seed"] == 7
    assert bag_topics(lab) >= {"/puck/pose", "/puck/push", "/puck/task_explore/transition"}


def test_an_included_simulation_stays_a_simulation(lab, launch):
    process = launch(
        parent(lab, "drone_sim.launch.py", out="out", episodes=2, explorer="random"), "of_parent:=1"
    )
    assert process.finish() == 0, process.output
    assert all(name.startswith("/sim_puck/") for name in bag_topics(lab) - {"/task_explore/run"})


@pytest.mark.parametrize("included", [False, True])
def test_a_misspelt_dry_run_is_refused(lab, launch, included):
    words = ["task_explore", "robot.launch.py", f"task:={PUCK}", "dryrun:=true"]
    if included:
        words = [parent(lab, "robot.launch.py", task=PUCK, dryrun="true")]
    process = launch(*words)
    assert process.finish() != 0
    assert "did you mean 'dry_run'" in process.output

"""What pip and colcon install is complete, and works outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import task_explore
from task_explore.nodes.graph import members
from task_explore.runtime.options import Options

ROOT = Path(__file__).parents[1]
PROBE = """
import task_explore as te
from task_explore.plants.world import load_world, sim_folder
for name in ("drone", "car", "bumps", "quadrotor", "racecar", "diff_drive"):
    load_world(te.load_task(name))
print(te.__file__, sim_folder(), sep="\\n")
"""


@pytest.fixture
def source(tmp_path):
    skipped = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "install", "runs")
    return shutil.copytree(ROOT, tmp_path / "src/task_explore", ignore=skipped)


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_works_from(prefix):
    (package,) = prefix.glob("**/task_explore/__init__.py")
    path = os.pathsep.join([str(package.parents[1]), os.environ.get("PYTHONPATH", "")])
    found = run(sys.executable, "-c", PROBE, cwd=prefix, PYTHONPATH=path).splitlines()
    assert found == [str(package), str(prefix / "share/task_explore/sim")]
    assert (prefix / "share/task_explore/launch/robot.launch.py").exists()
    assert (prefix / "share/ament_index/resource_index/packages/task_explore").exists()


def test_a_wheel_brings_the_data_and_one_command(source, tmp_path):
    prefix = tmp_path / "prefix"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile")
    pip = (sys.executable, "-m", "pip", "install", "--ignore-installed", *offline)
    run(*pip, "--prefix", prefix, source, cwd=tmp_path)
    assert_works_from(prefix)
    assert [path.name for path in prefix.glob("**/bin/*")] == ["task-explore"]


@pytest.mark.skipif(not shutil.which("colcon"), reason="colcon is not on the PATH")
def test_colcon_installs_every_node(source, tmp_path):
    run("colcon", "build", cwd=tmp_path)
    prefix = tmp_path / "install/task_explore"
    assert_works_from(prefix)
    installed = {path.name for path in (prefix / "lib/task_explore").iterdir()}
    assert installed >= {"task-explore", *(member.name for member in members(Options(out="a")))}


def test_the_manifest_has_the_version_and_every_ros_package_in_use():
    manifest = ElementTree.parse(ROOT / "package.xml")
    assert manifest.findtext("version") == task_explore.__version__
    code = "".join(path.read_text() for path in (ROOT / "task_explore/nodes").glob("*.py"))
    used = set(re.findall(r"\b(\w+_(?:msgs|srvs|interfaces))[./](?:msg|srv)\b", code))
    assert "sensor_msgs" in used
    assert used <= {entry.text for entry in manifest.iter("exec_depend")}

"""What pip and colcon install is complete, and works outside the checkout."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path
from xml.etree import ElementTree

import pytest
import setuptools

import task_explore
from task_explore.nodes.graph import members
from task_explore.runtime.options import Options

ROOT = Path(__file__).parents[1]
MANIFEST = ElementTree.parse(ROOT / "package.xml")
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


def imported(*folders):
    """The top-level modules that these folders import, lazily too, less our own and Python's."""
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    names = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, "task_explore"}


def test_every_imported_module_is_declared(monkeypatch):
    stated = {}
    monkeypatch.setattr(setuptools, "setup", lambda **given: stated.update(given))
    runpy.run_path(ROOT / "setup.py")
    extras = (lines for name, lines in stated["extras_require"].items() if name != "test")
    lines = chain(stated["install_requires"], *extras)
    declared = {re.match(r"[\w-]+", line)[0].lower() for line in lines}
    declared |= {entry.text for entry in MANIFEST.iter("exec_depend")}
    providers = packages_distributions()
    modules = imported("task_explore", "launch")
    assert {"numpy", "rclpy", "pybullet"} <= modules
    names = {name: {name, *map(str.lower, providers.get(name, ()))} for name in modules}
    assert [name for name in modules if not names[name] & declared] == []


def test_the_manifest_has_the_version_every_message_package_and_no_library_of_pips():
    assert MANIFEST.findtext("version") == task_explore.__version__
    code = "".join(path.read_text() for path in (ROOT / "task_explore/nodes").glob("*.py"))
    used = set(re.findall(r"\b(\w+_(?:msgs|srvs|interfaces))[./](?:msg|srv)\b", code))
    keys = {entry.text for entry in MANIFEST.iter() if entry.tag.endswith("depend")}
    assert "sensor_msgs" in used
    assert used <= keys
    assert {key for key in keys if key.startswith("python3-")} == {"python3-venv", "python3-yaml"}


def test_the_launch_files_modules_need_only_pyyaml():
    modules = "task_explore.nodes.graph, task_explore.nodes.inclusion"
    loaded = run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)", cwd=ROOT)
    assert {name.partition(".")[0] for name in loaded.split()} & imported("task_explore") == {
        "yaml"
    }

"""Packaging for pip and colcon alike. Name, version and people are stated in package.xml."""

import sys
from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

HERE = Path(__file__).parent
MANIFEST = ElementTree.parse(HERE / "package.xml")
NAME = MANIFEST.findtext("name")

MODULES = sorted((HERE / NAME / "nodes").glob("*.py"))
NODES = [path.stem for path in MODULES if b"\ndef main(" in path.read_bytes()]
# colcon puts these in lib/task_explore for `ros2 launch`. A wheel would put them on the PATH,
# where their names are too common, and `task-explore launch` does not need them.
FOR_WHEEL = bool({"bdist_wheel", "editable_wheel", "dist_info"} & set(sys.argv))
NODE_SCRIPTS = [] if FOR_WHEEL else [f"{node} = {NAME}.nodes.{node}:main" for node in NODES]

EXTRAS = {
    # Community builds of ROS 2 Kilted for Linux x86_64. They crash beside a sourced ROS.
    "ros": ["ros-rclpy[fastrtps]==9.1.2", "ros-common-interfaces==5.5.1"],
    "sim": ["pybullet>=3.2.6"],
    "dask": ["distributed>=2024.1"],
    "gym": ["gymnasium>=1.2"],
    "px4": ["pyulog>=1.0"],
    "ardupilot": ["pymavlink>=2.4.50"],
    "control": ["control>=0.10"],
    "casadi": ["casadi>=3.6"],
}
# Beside a system ROS. Humble's and Jazzy's binaries need NumPy 1, which has no wheel after 3.12.
COLCON = ["numpy<2; python_version < '3.13'", "setuptools<80"]
CHECKS = [
    *("hypothesis", "psutil", "pytest", "pytest-xdist", "setuptools>=70.1"),
    *("import-linter", "mypy", "ruff", "types-PyYAML"),
]

setup(
    name=NAME,
    version=MANIFEST.findtext("version"),
    description=MANIFEST.findtext("description"),
    maintainer=MANIFEST.findtext("maintainer"),
    maintainer_email=MANIFEST.find("maintainer").get("email"),
    license=MANIFEST.findtext("license"),
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={f"{NAME}.task": ["builtin/*.yaml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/sim", glob("sim/*.*")),
        (f"share/{NAME}/examples/robots", glob("examples/robots/*.yaml")),
    ],
    install_requires=[
        "cmaes>=0.11",
        "filelock>=3.12",
        "llvmlite>=0.42",
        "matplotlib>=3.8",
        "mcap>=1.6",
        "numba>=0.59",
        "numpy>=1.26",
        "pydantic>=2.7",
        "PyYAML>=6",
        "rich>=13",
        "rosbags>=0.11.9",
        "scipy>=1.11",
        "sympy>=1.12",
        "threadpoolctl>=3.1",
        "torch>=2.2",
        "typer>=0.16",
        "zstandard>=0.21",
    ],
    extras_require={
        **EXTRAS,
        "colcon": COLCON,
        "test": [*CHECKS, *(package for extra in EXTRAS.values() for package in extra)],
    },
    entry_points={"console_scripts": [f"task-explore = {NAME}.cli:main", *NODE_SCRIPTS]},
    zip_safe=False,
)

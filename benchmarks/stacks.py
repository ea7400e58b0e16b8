"""Each file of examples/robots, unchanged, from the first episode to serving on its stand-in."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sensor_msgs.msg import JointState

import task_explore as te
from task_explore.nodes.base import latched
from tests.nodes.conftest import Lab
from tests.nodes.stacks.bench import EXAMPLES, Bench, build_interfaces

SERVED = 5.0  # s


def whole_run(name: str, interfaces: Path, episodes: int) -> str:
    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        robot = Bench(lab, name, interfaces)
        states = lab.listen(JointState, "/task_explore/state", latched(10))
        options = ("--robot", "--episodes", episodes, "--seed", 1000, "--out", "run")
        graph = lab.command("launch", robot.task, *options)
        robot.pilot("grant")
        lab.until(lambda: lab.idle(0.1) or lab.call("pause").success)
        lab.begin()
        lab.until(lambda: lab.phase() != "stopped")
        ends = ("serve", "paused", "stopped")
        while (phase := lab.phase()) not in ends:
            lab.until(lambda: lab.phase() != phase)
        lab.idle(SERVED)
        outcome = f"{lab.phase()} ({lab.status['supervisor']['message']})"
        graph.interrupt()
        graph.finish()
        summary = lab.folder / "run/summary.json"
        verdict = json.loads(summary.read_text())["verdict"] if summary.exists() else "no model"
        task = te.load_task(robot.task)
        driven = [each for each in states if each.header.frame_id in ("reset", "explore", "serve")]
        seen = np.array([message.position[: len(task.states)] for message in driven])
        outside = ((seen < task.state_bounds[0]) | (seen > task.state_bounds[1])).any(axis=1)
        return f"{outcome}; {verdict}; {outside.sum()} of {len(seen)} steps outside the limits"


def main(quick: bool = False) -> None:
    with TemporaryDirectory() as folder:
        interfaces = build_interfaces(Path(folder))
        for path in sorted(EXAMPLES.glob("*.yaml")):
            print(f"{path.stem}: {whole_run(path.stem, interfaces, 2 if quick else 6)}", flush=True)

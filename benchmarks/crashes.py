"""kill -9 at random moments of one run of the node graph, resumed each time.

A listener of its own tells which episodes had finished. In the end, the model must be the one
that an uninterrupted `run` learns, which it is only if no episode was lost or changed.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

import task_explore as te
from task_explore.bindings.transitions import EpisodeCollector
from task_explore.files import EPISODES
from task_explore.logs.recorded import read_episodes
from task_explore.logs.repair import is_torn
from task_explore.runtime.journal import read_journal

SEED = 1000
VICTIMS = ("everything", "recorder", "everything", "supervisor", "recorder", "estimator")
PATIENCE = 120  # s
COMMAND = (sys.executable, "-m", "task_explore")


def main(quick: bool = False) -> None:
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(215 + os.getpid() % 17)
    rng, lost = np.random.default_rng(SEED), 0
    with TemporaryDirectory() as scratch:
        out, reference = Path(scratch, "killed"), Path(scratch, "uninterrupted")
        print("killed      after  finished  in the bag  bag")
        for number in range(kills := 2 if quick else 20):
            victim = VICTIMS[number % len(VICTIMS)]
            # One kill in five falls in the start-up, when the last crash's bag is being repaired.
            starting = number % 5 == 4
            victim = "everything" if starting else victim
            delay = rng.uniform(0, 3.0 if starting else 1.0)
            finished = _killed_run(out, f"crash{number}", victim, delay, starting)
            kept = len(read_episodes(out / "bag"))
            lost += max(finished - kept, 0)
            state = "torn" if is_torn(out / "bag") else "whole"
            when = " (in start-up)" if starting else ""
            print(f"{victim:10}  {delay:.2f} s  {finished:8}  {kept:10}  {state}{when}", flush=True)
        total = ("--episodes", str(kept + 2), "--seed", str(SEED))
        for arguments in (("launch", out, "--resume"), ("run", reference)):
            command = [*COMMAND, arguments[0], "drone", *total, "--out", *arguments[1:]]
            subprocess.run(command, check=True, capture_output=True)
        resumed, whole = (te.load_model(folder / "model.json") for folder in (out, reference))
        difference = np.abs(resumed.matrix - whole.matrix).max()
        print(f"{kills} kills: {lost} finished episodes lost")
        flown = (episode for episode, _ in read_journal(reference / EPISODES))
        pairs = zip(read_episodes(out / "bag"), flown, strict=True)
        same = sum(np.array_equal(a.next_states, b.next_states, equal_nan=True) for a, b in pairs)
        print(f"{same} of the bag's episodes are those of `run`, to the last bit")
        print(f"after {resumed.episodes} episodes, A differs from `run`'s by {difference:g}")
        print(f"the bag is {'torn' if is_torn(out / 'bag') else 'whole'} at the end")


def _killed_run(out: Path, name: str, victim: str, delay: float, starting: bool) -> int:
    """How many episodes had finished by the time that the graph was gone."""
    import rclpy
    from sensor_msgs.msg import JointState
    from std_msgs.msg import UInt32

    from task_explore.nodes.base import latched

    rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    node = rclpy.create_node("witness", namespace=f"/sim_{name}/task_explore")
    executor = rclpy.executors.SingleThreadedExecutor()
    executor.add_node(node)
    confirmed, flown, collector = [0], [], EpisodeCollector()
    node.create_subscription(UInt32, "recorded", lambda got: confirmed.append(got.data), latched())
    node.create_subscription(
        JointState, "transition", lambda got: flown.extend(collector.add(got) or ()), latched(5000)
    )

    def spin(seconds, until=lambda: False):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until():
            executor.spin_once(timeout_sec=0.005)
        return until()

    options = ["--episodes", "100000", "--seed", str(SEED), "--namespace", name, "--out", out]
    launcher = subprocess.Popen(
        [*COMMAND, "launch", "drone", *options, *(["--resume"] if out.exists() else [])],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        if not starting and not spin(PATIENCE, lambda: bool(flown)):
            raise RuntimeError(f"the run in {out} did not carry on")
        spin(delay)
        if victim != "everything":
            children = psutil.Process(launcher.pid).children()
            next(c for c in children if f"task_explore.nodes.{victim}" in c.cmdline()).kill()
            if not spin(PATIENCE, lambda: launcher.poll() is not None):
                raise RuntimeError(f"the graph outlived its {victim}")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)
        launcher.wait()
    spin(0.3)
    node.destroy_node()
    rclpy.shutdown()
    counts = [max(confirmed)]
    if (out / "model.json").exists():
        counts.append(te.load_model(out / "model.json").episodes)
    if flown and victim not in ("everything", "supervisor"):
        counts.append(flown[-2] + 1)  # a living supervisor answers for all that it has flown
    return max(counts)


if __name__ == "__main__":
    main()

"""Runs the graph as child processes, where `ros2 launch` is missing."""

import os
import signal
import subprocess
import sys
import time

from task_explore.nodes.graph import LEARNERS, SHUTDOWN_TIME, environment, members
from task_explore.runtime.options import Options
from task_explore.runtime.processes import STOP_SIGNALS


def launch(options: Options, learners: tuple[str, ...] = LEARNERS) -> int:
    """Run prepared options until the graph ends or is interrupted. Returns the exit status."""
    variables = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{name}] {message}"}
    variables |= os.environ | environment(options)
    signalled: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: signalled.append(number))
    # Children inherit the mask, so that a signal waits until their own handlers are in place.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    graph = members(options, learners)
    children = {}
    for name, arguments, _ in graph:
        command = [sys.executable, "-m", f"task_explore.nodes.{name}", "--ros-args", *arguments]
        children[name] = subprocess.Popen(command, env=variables)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    ending = [children[member.name] for member in graph if member.ends_run]
    while not signalled and all(child.poll() is None for child in ending):
        time.sleep(0.05)
    for child in children.values():
        child.send_signal(signal.SIGINT)
    deadline = time.monotonic() + SHUTDOWN_TIME
    for name, child in children.items():
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.kill()
        if child.wait() < 0:
            print(f"error: the {name} was ended by signal {-child.wait()}", file=sys.stderr)
    statuses = [child.wait() for child in children.values()]
    return 2 if 2 in statuses else 1 if any(statuses) else 130 if signalled else 0

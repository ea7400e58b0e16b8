"""Real graphs of real processes, each in a ROS domain of its own on localhost."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

import task_explore as te
from task_explore.analyst import Analyst
from task_explore.nodes.base import latched, status_values
from task_explore.runtime.processes import CLOCK_PRIORITY, set_priority
from tests.nodes import preloaded

PATIENCE = 90  # s; reached only when something is broken


class Process:
    """A child in a process group of its own, with its output in a file. It acts as a `Popen`."""

    def __init__(self, words, log, environment, terminal=None, fresh=True):
        self.log, words = log, list(map(str, words))
        self._forked = not fresh and words[1] == "-m" and words[2].startswith("task_explore")
        with log.open("w") as file:
            if self._forked:
                self._child = preloaded.start(words, log, environment, terminal)
            else:
                self._child = subprocess.Popen(
                    words,
                    stdin=terminal or subprocess.DEVNULL,
                    preexec_fn=terminal and (lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)),
                    stdout=file,
                    stderr=file,
                    env=environment,
                    cwd=log.parent,
                    start_new_session=True,
                )
        if os.nice(0):  # Linux shares the processor by session, and a new one starts at nice 0
            with suppress(OSError):
                Path(f"/proc/{self.pid}/autogroup").write_text(str(os.nice(0)))

    def __getattr__(self, name):
        return getattr(self._child, name)

    @property
    def output(self):
        return self.log.read_text()

    def nodes(self):
        """The launcher's children, by node name."""
        children = psutil.Process(self.pid).children()
        if self._forked:
            return {child.name(): child for child in children}
        return {child.cmdline()[2].rpartition(".")[2]: child for child in children}

    def interrupt(self):
        """Ctrl-C: the terminal signals the whole group."""
        os.killpg(self.pid, signal.SIGINT)

    def finish(self):
        return self.wait(PATIENCE)


class Lab:
    """Starts processes, and watches them through a node of its own."""

    fresh = True  # whether the next processes are new interpreters, as benchmarks need

    def __init__(self, folder):
        self.folder, self.processes, self.status = folder, [], {}
        self._reservation = socket.socket(socket.AF_UNIX)
        for domain in range(80, 101):
            with suppress(OSError):
                self._reservation.bind(f"\0task_explore test domain {domain}")
                break
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        if os.environ.get("ROS_DISTRO") == "humble":
            os.environ["ROS_LOCALHOST_ONLY"] = "1"
        self.environment = os.environ | {"ROS_DOMAIN_ID": str(domain)}
        self._context = rclpy.Context()
        rclpy.init(
            args=[],
            context=self._context,
            domain_id=domain,
            signal_handler_options=SignalHandlerOptions.NO,
        )
        self.node = rclpy.create_node("_lab", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._clients = {}
        self.terminal = None  # a pseudo-terminal for the processes that are started next

    def start(self, *words):
        log = self.folder / f"process{len(self.processes)}.log"
        fresh = self.fresh or "ROS_PYTHON_CHECK_FIELDS" in self.environment  # read on import
        self.processes.append(Process(words, log, self.environment, self.terminal, fresh))
        return self.processes[-1]

    def command(self, *words):
        return self.start(sys.executable, "-m", "task_explore", *words)

    def stand_in(self, rate=30, priority=True):
        robot = self.start(sys.executable, Path(__file__).with_name("stand_in.py"), rate)
        if priority:
            set_priority(CLOCK_PRIORITY, robot.pid)  # as a robot's driver has
        return robot

    def watch(self, namespace="/task_explore"):
        """Keep `status` up to date: each node's values, and its `message`."""

        def hear(array):
            for status in array.status:
                self.status[status.name] = status_values(status) | {"message": status.message}

        self.node.create_subscription(DiagnosticArray, f"{namespace}/status", hear, latched(20))

    def phase(self):
        return self.status.get("supervisor", {}).get("phase")

    def listen(self, kind, topic, qos=1000):
        messages = []
        self.node.create_subscription(kind, topic, messages.append, qos)
        return messages

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, [self.status, *(p.output for p in self.processes)]
            self._executor.spin_once(timeout_sec=0.01)

    def idle(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def call(self, name, namespace="/task_explore"):
        name = f"{namespace}/{name}"
        if name not in self._clients:
            self._clients[name] = self.node.create_client(Trigger, name)
        self.until(self._clients[name].service_is_ready)
        answer = self._clients[name].call_async(Trigger.Request())
        self.until(answer.done)
        return answer.result()

    def begin(self):
        """Call `start` as soon as the supervisor is willing."""
        self.until(lambda: self.idle(0.05) or self.call("start").success)

    def close(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.shutdown(context=self._context)
        self._reservation.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@pytest.fixture(scope="session", autouse=True)
def _preloaded():
    Lab.fresh = False


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="session")
def puck_model():
    """A good model of the robot in stand_in.py."""
    task, rng = te.load_task(Path(__file__).with_name("stand_in.yaml")), np.random.default_rng(0)
    states, inputs = rng.normal(0, 0.3, (300, 4)), rng.normal(0, 1, (300, 2))
    velocities = 0.95 * states[:, 2:] + 0.12 * inputs + rng.normal(0, 0.004, (300, 2))
    following = np.hstack([states[:, :2] + task.dt * states[:, 2:], velocities])
    analyst = Analyst(task, "least_squares")
    analyst.add(te.Episode(states, inputs, following))
    return analyst.model(final=True)

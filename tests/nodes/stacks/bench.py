"""One of robots.py's stand-ins in a lab, and the person beside it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from std_msgs.msg import String

from task_explore.nodes.base import latched

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples/robots"


def build_interfaces(folder):
    command = [sys.executable, HERE / "interfaces.py", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


class Bench:
    def __init__(self, lab, name, interfaces):
        self.lab, self.task = lab, EXAMPLES / f"{name}.yaml"
        path = [str(interfaces), lab.environment.get("PYTHONPATH", "")]
        lab.environment |= {"PYTHONPATH": os.pathsep.join(path)}
        lab.start(sys.executable, HERE / "robots.py", name)
        lab.watch()
        self._truths = lab.listen(String, "/truth")
        self._pilot = lab.node.create_publisher(String, "/pilot", latched())
        lab.until(lambda: self._truths)

    def __getitem__(self, key):
        value = json.loads(self._truths[-1].data).get(key)
        return np.array(value) if isinstance(value, list) else value

    @property
    def speed(self):
        return np.linalg.norm(self["velocity"])

    def distance(self, place):
        return np.linalg.norm(self["position"] - place)

    def pilot(self, action):
        self._pilot.publish(String(data=action))
        self.lab.until(lambda: self["pilot"] == action)

    def wait(self, seconds):
        """Until the robot itself reports from that much later."""
        end = time.monotonic() + seconds
        self.lab.until(lambda: self["time"] > end)

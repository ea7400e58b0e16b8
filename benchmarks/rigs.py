"""Free runs on two real rigs, with automatic features in the task that `inspect` drafts.

Set RIG_DATA to a folder with `dataBenchmark.csv` (Cascaded Tanks, by Schoukens and Noel), and
`DATA_EMPS.mat` and `DATA_EMPS_PULSES.mat` (EMPS, by Janot, Gautier and Brunot).
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from task_explore.analysis.fitting import Method, estimate
from task_explore.analysis.preparation import prepare
from task_explore.estimation.data import DataSet
from task_explore.estimation.validation import predicted
from task_explore.models.memory import lift
from task_explore.records import Array, Episode
from task_explore.task.task import load_task

SEEN = 50  # samples of the test set, from which its first state is taken


def main(quick: bool = False) -> None:
    if "RIG_DATA" not in os.environ:
        print("Skipped: RIG_DATA is not set.")
        return
    folder = Path(os.environ["RIG_DATA"])
    tanks = np.genfromtxt(folder / "dataBenchmark.csv", delimiter=",", skip_header=1)
    free_run("Cascaded Tanks (V)", 4.0, tanks[:, [0, 2]], tanks[:, [1, 3]])
    if not quick:
        files = (loadmat(folder / f"DATA_EMPS{name}.mat") for name in ("", "_PULSES"))
        free_run("EMPS (mm)", 0.001, *(np.c_[file["vir"], 1000 * file["qm"]] for file in files))


def free_run(name: str, dt: float, train: Array, test: Array) -> None:
    """Both tables hold the input, then the output."""
    with tempfile.TemporaryDirectory() as folder:
        log, draft = Path(folder, "rig.csv"), Path(folder, "rig.yaml")
        table = np.c_[dt * np.arange(len(train)), train]
        np.savetxt(log, table, delimiter=",", header="time,u,y", comments="")
        inspect = [sys.executable, "-m", "task_explore", "inspect", log, "--time-unit", "s"]
        subprocess.run([*inspect, "--out", draft], check=True, capture_output=True)
        draft.write_text(re.sub("(?m)^features:.*", "", draft.read_text()))
        task, began = load_task(draft), time.process_time()
        found = estimate(task, prepare(task, [log], ()), Method(), None)
    took, task, dynamics = time.process_time() - began, found.checks.data.task, found.dynamics
    episode = Episode(test[:-1, 1:], test[:-1, :1], test[1:, 1:])
    data = DataSet.of(task, [lift(task, episode, dynamics.delay)])
    first, rest = task.max_delay_steps + 1 + SEEN - 1, test[SEEN:, 1]
    path = predicted(data, dynamics, np.array([first]), len(rest)).states[1:, 0, 0]
    added = task.features[len(task.lifted(task.memory).features) :]
    print(f"{name}: rms error {np.sqrt(np.mean((path - rest) ** 2)):.3g}, fitted in {took:.0f} s")
    print(f"  memory {task.memory}, with {', '.join(added)}")

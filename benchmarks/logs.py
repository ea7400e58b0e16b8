"""`fit` on the public logs, beside hold-last and PySINDy, and its time and memory on long logs.

The public logs are looked for in ../shared/data. PySINDy is used if it is installed.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import task_explore as te
from benchmarks._synthetic_logs import (
    LAYOUTS,
    commands,
    drive,
    records,
    write_bag,
    write_csv,
    write_layout,
)
from task_explore.analysis.fitting import Method, fit
from task_explore.analysis.preparation import prepare
from task_explore.estimation.data import DataSet
from task_explore.estimation.validation import HORIZONS, validated
from task_explore.logs.alignment import inputs_over
from task_explore.logs.reading import read_log
from task_explore.logs.tally import Tally

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
VEHICLES = {
    "diff_drive": "turtlebot3_*/rosbag2_*",
    str(ROOT / "examples/logs/dart.yaml"): "car_dart/*.csv",
    str(ROOT / "examples/logs/crazyflie.yaml"): "crazyflie_nanobench/*.csv",
}
HALF_A_SECOND = HORIZONS.index(10)


def aligned(task, path):
    """A log on the task's steps and one clock, with its spikes left in."""
    log = read_log(task, path, Tally(str(path)))
    inputs = inputs_over(task, log.signals, log.times)
    return te.Episode(log.states[:-1], inputs[:-1], log.states[1:])


def sindy(task, dynamics, steps, delay, threshold, structured):
    """PySINDy's fit of each state's change to the task's features."""
    from pysindy import STLSQ

    *_, features, targets = DataSet(task, *steps).sample(delay)
    known = task.known_matrix if structured else np.full_like(task.known_matrix, np.nan)
    matrix = np.where(np.isnan(known), task.identity, known)
    rates = (targets[:, task.learned_rows] - features @ matrix.T) / task.dt
    for row, free in enumerate(np.isnan(known)):
        optimiser = STLSQ(threshold=threshold).fit(features[:, free], rates[:, [row]])
        matrix[row, free] += task.dt * optimiser.coef_[0]
    return replace(dynamics, matrix=matrix, delay=delay)


def across_runs(name: str, pattern: str) -> None:
    task, logs = te.load_task(name), sorted(DATA.glob(pattern))
    for fitted, judged in (logs, logs[::-1]) if len(logs) == 2 else ():
        data, other = prepare(task, [fitted]), prepare(task, [judged])
        result = fit(task, data, Method(), other)
        dynamics, checked = result.model.dynamics, result.checks.other_logs
        errors = {"fit": checked.model, "hold-last": checked.hold_last}
        if find_spec("pysindy"):
            cleaned = data.episodes[0]
            for label, settings in {
                "PySINDy on the aligned log": (aligned(task, fitted), 0, 0.1, False),
                "on the cleaned log": (cleaned, 0, 0.1, False),
                "with fit's delay and zeros too": (cleaned, dynamics.delay, 0.0, True),
            }.items():
                rival = sindy(task, dynamics, *settings)
                errors[label] = validated(DataSet.of(task, other.episodes), rival).model
        print(
            f"{task.name}: fitted on {fitted.name}, {result.model.verdict}, delay {dynamics.delay}"
        )
        for each in result.responses:
            print(f"  {each.state}: steady gain {each.gain:.3f}, lag {each.lag:.3f} s")
        for state, row in zip(task.learned_states, task.learned_rows, strict=True):
            cells = (f"{label} {error[HALF_A_SECOND, row]:.3f}" for label, error in errors.items())
            print(f"  {state}, rms error 0.5 s ahead on the other run: {', '.join(cells)}")


def timed(label: str, task: str, log: Path, out: Path) -> None:
    """The whole command in a process of its own, start-up and report included."""
    arguments = [sys.executable, "-m", "task_explore", "fit", task, log, "--out", out]
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(
        f"{label}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU "
        f"({time.perf_counter() - start:.1f} s in all), {usage.ru_maxrss / 1024:.0f} MB"
    )


def write_log(folder: Path, layout: str, hours: float) -> Path:
    run = drive(commands(round(hours * 360_000), 50), period=0.01, delay=10)
    if layout == "csv":
        return write_csv(folder / "log.csv", run)
    if layout == "bag":
        return write_bag(folder / "bag", records(run), compression="storage")
    return write_layout(folder / "log", layout, run)


def long_log(layout: str, hours: float, dt: float = 0.05) -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # In another process: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            log = pool.submit(write_log, folder, layout, hours).result()
        source = te.load_task("diff_drive").source.replace("dt: 0.05", f"dt: {dt}")
        (task := folder / "task.yaml").write_text(f"{source}\nlog: {LAYOUTS.get(layout, '{}')}")
        timed(f"{hours:g} h at 100 Hz, {layout}, dt {dt}", str(task), log, folder / "out")


def main(quick: bool = False) -> None:
    # The first, short log also compiles the planner's kernels.
    for hours in (0.01,) if quick else (0.01, 1, 10):
        for layout in "csv", "bag", *LAYOUTS:
            long_log(layout, hours)
        long_log("csv", hours, dt=0.01)
    for name, pattern in VEHICLES.items():
        across_runs(name, pattern)


if __name__ == "__main__":
    main()

"""The shipped task files on public logs: each fitted on one run and judged on the other."""

import numpy as np
import pytest

import task_explore as te
from benchmarks.logs import DATA, HALF_A_SECOND, ROOT
from task_explore.analysis.fitting import Method, estimate, fit
from task_explore.analysis.preparation import prepare

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public logs in ../shared are absent")


@needs_data
@pytest.mark.parametrize(("name", "spikes", "offsets"), [("mcap", 1, [0.774]), ("sqlite", 5, [])])
def test_turtlebot(name, spikes, offsets):
    task = te.load_task("diff_drive")
    data = prepare(task, [DATA / f"turtlebot3_{name}"])
    result = fit(task, data, Method())
    turning = result.model.simulate(np.zeros(5), np.tile([0.0, 1.0], (100, 1)))[:, 4]
    assert 0.8 < turning[-1] < 1.05
    assert turning.max() < 1.02 * turning[-1]
    assert 0.1 < result.responses[1].lag < 0.2
    assert "is not served as it is" in " ".join(result.model.notes)  # they never reverse
    assert [each.amount for each in data.adjustments if each.kind == "spike"] == [spikes]
    assert [round(e.value, 3) for e in data.adjustments if e.kind == "clock_offset"] == offsets


@needs_data
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("name", "folder", "shares"),
    [("dart", "car_dart", [0.5, 0.5]), ("crazyflie", "crazyflie_nanobench", [1 / 3, 1 / 3, 1])],
)
def test_half_a_second_ahead_on_the_other_run(name, folder, shares, order):
    task = te.load_task(ROOT / f"examples/logs/{name}.yaml")
    fitted, judged = (
        prepare(task, [log]) for log in sorted((DATA / folder).glob("*.csv"))[::order]
    )
    errors = estimate(task, fitted, Method(), judged).checks.other_logs
    model, held = (each[HALF_A_SECOND, : len(shares)] for each in (errors.model, errors.hold_last))
    assert (model < held * shares).all()


@pytest.mark.parametrize("name", ["dart", "crazyflie"])
def test_the_examples_are_valid_tasks(name):
    assert te.load_task(ROOT / f"examples/logs/{name}.yaml").name == name

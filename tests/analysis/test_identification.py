"""Logs of the usual identification experiments, whose truth is known, and of useless ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from task_explore.analysis.fitting import Method, fit
from task_explore.analysis.preparation import prepare
from task_explore.task.task import parse_task

DRIVE = parse_task("""
{name: drive, dt: 0.02, horizon: 100, states: [v], inputs: [volts], features: [v, volts, sign(v)],
 cost: (v - 1)**2 + 0.01*volts**2, power: 9, limits: {volts: [-12, 12]},
 policy: {parameters: {ff: 3, kp: 1}, inputs: {volts: ff + kp*(1 - v)}}}
""")
DRONE = parse_task("""
{name: drone, dt: 0.05, horizon: 80, states: [px, py, vx, vy], inputs: [ax, ay], power: 1,
 known: {px: px + dt*vx, py: py + dt*vy}, features: [vx, vy, ax, ay, 1], start: {px: 1, py: 1},
 cost: px**2 + py**2 + ax**2 + ay**2}
""")


def fitted(task, folder, rows, **method):
    header = ",".join(["t", *task.states, *task.inputs])
    np.savetxt(folder / "log.csv", rows, "%.6f", ",", header=header)
    return fit(task, prepare(task, [folder / "log.csv"]), Method(**method))


@pytest.mark.parametrize("delay", [0, 3])
def test_ramps_and_steps_from_rest_give_the_delay_and_the_motor_constants(tmp_path, delay):
    rng, rows, ramp = np.random.default_rng(0), [], np.arange(700) * 0.01
    for test, sent in enumerate((ramp, -ramp, np.full(125, 7.0), np.full(125, -7.0))):
        v = 0.0
        for step, (volts, acting) in enumerate(zip(sent, np.r_[[0] * delay, sent], strict=False)):
            rows.append([30 * test + 0.02 * step, v + 0.004 * rng.normal() * (v != 0), volts])
            for _ in range(20 * (v != 0 or abs(acting) > 0.6)):
                v += 1e-3 * (acting - 0.6 * np.sign(acting) - 2.5 * v) / 0.4
    result = fitted(DRIVE, tmp_path, rows)
    kept, gain, friction = result.model.matrix[0]
    damping = (1 - kept) / gain
    assert (result.model.delay, result.model.verdict) == (delay, "informative")
    constants = -friction / gain, damping, -0.02 * damping / np.log(kept)
    assert_allclose(constants, [0.6, 2.5, 0.4], rtol=0.04)


def test_a_closed_loop_with_sensor_noise_and_no_process_noise_is_informative(tmp_path):
    rng, rows, p, v = np.random.default_rng(0), [], np.zeros(2), np.zeros(2)
    for step, dither in enumerate(rng.uniform(-1.5, 1.5, (150, 2)).repeat(8, axis=0)):
        u = dither - p - v
        rows.append([0.05 * step, *p, *(v + 0.005 * rng.normal(size=2)), *u])
        for _ in range(2):
            p, v = p + 0.025 * v, v + 0.025 * (0.9 * u - 0.3 * v)
    result = fitted(DRONE, tmp_path, rows)
    assert result.model.verdict == "informative" and result.model.dynamics.excited.all()
    assert_allclose(result.model.matrix[0, [0, 2]], [0.985, 0.0448], atol=5e-4)
    assert result.model.standard_errors.max() < 1e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("count", "unit"), [(3, 1.0), (8, 1.0), (150, 1e6)])
def test_few_steps_or_an_idle_state_can_be_refined(tmp_path, count, unit):
    task = parse_task("""
    {name: idle, dt: 0.1, horizon: 30, states: [v, w], inputs: [u], features: [v, w, u, 1],
     cost: (v - 1)**2 + u**2, power: 1}
    """)
    sent, noise = np.random.default_rng(0).normal(size=(2, count))
    v = unit * lfilter([0, 1], [1, -0.9], sent + 0.1 * noise)
    rows = np.c_[0.1 * np.arange(count), v, 0 * v, sent]
    dynamics = fitted(task, tmp_path, rows, refine=True).model.dynamics
    assert np.isfinite(dynamics.matrix).all() and np.isfinite(dynamics.covariance).all()

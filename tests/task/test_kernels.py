import numba
import numpy as np
import pytest

from task_explore.task import trigonometry
from task_explore.task.kernels import call, compile_kernel, kernels
from task_explore.task.task import load_task, parse_task

LANES = 16
EVERY_FUNCTION = """
dt: 0.1
horizon: 5
states: [a, b]
inputs: [u]
goal: {g: 0.5}
features: [a, u, 1, sin(a)*cos(b), tan(0.1*a), tanh(b*u), exp(-a**2), log(2 + b**2), b*abs(b),
           sqrt(1 + u**2), sign(a)*u, min(a, b), max(a*u, 0.2), atan(a/b), atan2(u, b), b**-2]
cost: (a - g*t)**2 + abs(u)*cos(b)
power: 1
policy: {parameters: {k: 1}, inputs: {u: k*atan(a - g) + sin(t*b)}}
"""


@numba.njit
def _run(address, values, extra, out):
    call(address, values.shape[1], values, extra, out)


def run(address, values, extra, rows):
    out = np.empty((rows, len(values)))
    _run(address, np.ascontiguousarray(values.T), np.ascontiguousarray(extra.T), out)
    return out.T


@pytest.fixture(scope="module")
def task():
    return parse_task(EVERY_FUNCTION)


@pytest.fixture
def points():
    return np.random.default_rng(0).normal(0, 2, (LANES, 3))


def test_kernels_agree_with_numpy(task, points):
    x, u = points[:, :2], points[:, 2:]
    extra = np.tile([0.7, 0.5, 1.3], (LANES, 1))
    basis, (policy, cost) = kernels(task).step(LANES)[0], kernels(task).closed_loop(LANES)
    for address in basis, kernels(task).basis:
        assert run(address, points, extra, 16) == pytest.approx(task.phi(x, u), abs=1e-11)
    assert run(policy, points, extra, 1) == pytest.approx(task.policy_law(x, [0.7, 0.5], [1.3]))
    assert run(cost, points, extra, 1)[:, 0] == pytest.approx(task.step_cost(x, u, 0.7))


def test_the_pullback_is_the_gradient_of_the_weighted_features(task, points):
    weights = np.random.default_rng(1).standard_normal((LANES, 16))

    def weighted(z):
        return (task.phi(z[:, :2], z[:, 2:]) * weights).sum(axis=1)

    slopes = [(weighted(points + d) - weighted(points - d)) / 2e-7 for d in 1e-7 * np.eye(3)]
    pulled = run(kernels(task).basis_pullback, points, weights, 3)
    assert pulled == pytest.approx(np.transpose(slopes), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name, exact", [("sin", np.sin), ("cos", np.cos), ("atan", np.arctan)])
def test_the_vector_trigonometry_is_accurate(name, exact):
    values = np.r_[np.linspace(-50, 50, 2001), np.pi / 2 * np.arange(-9, 9), 1e-20]
    function = getattr(trigonometry, name)
    assert [function(value) for value in values] == pytest.approx(exact(values), abs=1e-12)
    assert np.isnan(function(np.nan))
    assert abs(function(1e300)) <= np.pi / 2 + 1e-12


def test_generated_source_holds_none_of_the_users_names(tmp_path, monkeypatch):
    monkeypatch.setenv("TASK_EXPLORE_CACHE", str(tmp_path))
    task = parse_task(
        load_task("bumps")
        .source.replace("b1:", "secret:")
        .replace("b1,", "secret,")
        .replace("b1 ", "secret ")
    )
    compile_kernel([1.2345 * task.phi.expressions[2]], task.state_symbols)
    (source,) = tmp_path.glob("*.py")
    assert "secret" not in source.read_text()
    assert list(tmp_path.glob("__pycache__/*.nbc"))

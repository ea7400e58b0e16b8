import numba
import numpy as np
import pytest

from task_explore.task.formulas import parse_formulas
from task_explore.task.kernels import call, compile_kernel, kernels
from task_explore.task.task import parse_task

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
    values = np.r_[np.linspace(-50, 50, 2001), np.pi / 2 * np.arange(-9, 10)]
    values = np.r_[values, np.nan, 1e300, 0, 1e-20][:, None]
    formula = parse_formulas([f"{name}(x)"], ["x"], 1)
    address = compile_kernel(formula.expressions, formula.variables, lanes=len(values))
    found = run(address, values, values, 1)[:, 0]
    ordinary = np.abs(values[:, 0]) < 100
    assert found[ordinary] == pytest.approx(exact(values[ordinary, 0]), abs=1e-12)
    assert np.isnan(found[-4])
    assert abs(found[-3]) <= np.pi / 2 + 1e-12


def test_the_sparse_jacobian_is_that_of_numpy(task, points):
    address, rows, columns = kernels(task).basis_with_slopes
    out = run(address, points, points, 16 + len(rows))
    jacobian = np.zeros((LANES, 16, 3))
    jacobian[:, rows, columns] = out[:, 16:]
    assert out[:, :16] == pytest.approx(task.phi.at(points))
    assert jacobian == pytest.approx(task.basis.jacobian(points[:, :2], points[:, 2:]))


@pytest.mark.parametrize("lanes", [0, 5, 20])
def test_undefined_and_infinite_values_come_out_as_in_numpy(lanes):
    texts = ["max(a, b)", "min(a, b)", "sign(a)", "abs(a)", "a/b", "sqrt(a)", "a**1.5", "2**a", "3"]
    texts += [f"{name}(a)" for name in ("asin", "acos", "sinh", "cosh")]
    formulas = parse_formulas(texts, ["a", "b"], 1)
    special = [np.nan, np.inf, -2.0, 0.0, 3.0]
    points = np.array([(a, b) for a in special for b in special])[: lanes or None]
    address = compile_kernel(formulas.expressions, formulas.variables, lanes=lanes)
    np.testing.assert_allclose(run(address, points, points, len(texts)), formulas(points))

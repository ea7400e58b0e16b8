"""Automatic features, against plants whose equations are known."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from task_explore.estimation.data import DataSet
from task_explore.estimation.discovery.choice import choose
from task_explore.estimation.discovery.factors import KINDS, Factor, describe
from task_explore.estimation.discovery.free_run import OutputError
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.log_features import for_logs
from task_explore.estimation.validation import predicted
from task_explore.estimation.windows import Windows
from task_explore.model import Model
from task_explore.models.dynamics import predict
from task_explore.models.memory import lift
from task_explore.records import Episode
from task_explore.reports.model import equations, features_line
from task_explore.task.formulas import parse_formulas
from task_explore.task.task import parse_task

JOINT = "dt: 0.05\nhorizon: 50\nstates: [p, v]\ninputs: [u]\npower: 4\ncost: p**2 + v**2 + u**2\n"
ANGLE = "angles: [p]\n"
ONE = "dt: 0.05\nhorizon: 50\nstates: [p]\ninputs: [u]\npower: 4\ncost: p**2 + u**2\n"


def gravity(p, v, u):
    return 3 * u - 15 * np.sin(p)


def euler(acceleration):
    return lambda x, u: x + 0.05 * np.c_[x[:, 1], acceleration(*x.T, u[:, 0])]


def episodes(step, count, noise=0.0, size=2.0, spread=0.0, seed=0):
    rng = np.random.default_rng(seed)
    states, inputs = [spread * rng.normal(size=(count, 2))], [np.zeros((count, 1))]
    for _ in range(50):
        inputs.append(0.8 * inputs[-1] + 0.6 * size * rng.normal(size=(count, 1)))
        states.append(step(states[-1], inputs[-1]) + [0, noise] * rng.normal(size=(count, 2)))
    x, u = np.array(states), np.array(inputs[1:])
    return [Episode(x[:-1, each], u[:, each], x[1:, each]) for each in range(count)]


def learned(text, seen):
    data = DataSet.of(parse_task(text), seen)
    choice = choose(data, 0)
    return choice.task, choice.fit(data, 0)


def fresh_points(step, **settings):
    x, u, _ = map(np.vstack, zip(*episodes(step, 10, seed=1, **settings), strict=True))
    return x, u


def error_bar(task, dynamics, x, u):
    features = task.phi(x, u)
    return np.sqrt(np.einsum("nj,jk,nk->n", features, dynamics.covariance[1], features))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("name", "centre"), [("a", 0.0), ("a", -0.7), ("a + 0.5*b", 0.0)])
def test_a_factor_is_written_as_it_is_computed(kind, name, centre):
    points = np.random.default_rng(0).normal(size=(50, 2))
    values = parse_formulas([name], "ab", 1)(points)[:, 0]
    for size in 1, 2:
        factor = Factor(describe(name, values, False, None), kind, centre, size)
        written = parse_formulas([f"b*{factor.text}"], "ab", 1)(points)[:, 0]
        assert written == pytest.approx(points[:, 1] * factor(values))


def test_a_pendulum_is_learned_over_the_whole_turn_and_repeats_with_it():
    step = euler(gravity)
    task, dynamics = learned(JOINT + ANGLE, episodes(step, 1))
    x, u = np.c_[np.linspace(-np.pi, np.pi, 30), np.ones(30)], np.ones((30, 1))
    assert "sin(p)" in task.features
    assert predict(task, dynamics, x, u) == pytest.approx(step(x, u), abs=0.01)
    turned = x + np.array([20 * np.pi, 0])
    assert predict(task, dynamics, turned, u) - turned == pytest.approx(
        predict(task, dynamics, x, u) - x, abs=1e-9
    )


def test_a_few_steps_at_a_hard_stop_bring_no_wild_terms_but_count_as_noise():
    def step(x, u):
        return np.clip(euler(gravity)(x, u), [-np.inf, -8], [np.inf, 8])

    seen = episodes(step, 6, size=1.2, spread=0.5)
    assert 0 < sum(np.sum(np.abs(each.next_states[:, 1]) == 8) for each in seen) < 20
    task, dynamics = learned(JOINT + ANGLE, seen)
    x, u = np.array([[1.0, 5.0], [3.0, -2.0]]), np.array([[4.0], [-4.0]])
    assert predict(task, dynamics, x, u) == pytest.approx(step(x, u), abs=1e-3)
    assert dynamics.noise[1, 1] > 1e-4


@pytest.mark.parametrize(
    "extra",
    [
        lambda p, v, u: -0.8 * v * np.abs(v),
        lambda p, v, u: -0.8 * np.tanh(12 * v),
        lambda p, v, u: np.clip(u, -1.7, 1.7) - u,
        lambda p, v, u: 0.6 * p * u,
        lambda p, v, u: 2 * np.maximum(1 - ((p - 0.4) / 0.3) ** 2, 0),
    ],
    ids=["drag", "friction", "saturation", "product", "a hill that no term fits"],
)
def test_what_an_affine_model_misses_is_found(extra):
    step = euler(lambda p, v, u: u - 2 * p - 0.5 * v + extra(p, v, u))
    task, dynamics = learned(JOINT, episodes(step, 8, noise=0.003))
    x, u = fresh_points(step)
    affine = np.c_[x, u, np.ones(len(x))]
    missed = step(x, u) - affine @ np.linalg.lstsq(affine, step(x, u), rcond=None)[0]
    assert np.std(predict(task, dynamics, x, u) - step(x, u)) < 0.15 * np.std(missed)


def test_units_do_not_matter():
    step = euler(lambda p, v, u: u - 2 * p - p**3 - 0.8 * np.tanh(12 * v))
    seen, (x, u) = episodes(step, 4, noise=0.003), fresh_points(step)
    units = np.array([1e3, 1e-4])
    scaled = [Episode(a * units, b * 1e6, c * units) for a, b, c in seen]
    other = predict(*learned(JOINT, scaled), x * units, u * 1e6) / units
    assert other == pytest.approx(predict(*learned(JOINT, seen), x, u), abs=5e-4)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("seed", range(3))
def test_a_linear_plant_comes_out_linear(noise, seed):
    estimator = Estimator(task := parse_task(JOINT))
    for episode in episodes(euler(lambda p, v, u: u - 0.2 * v), 4, noise, seed=seed):
        estimator.add(episode)
    assert estimator.fitted(final=True).data.task is task
    assert task.design == "lqr"


def test_a_term_that_the_data_cannot_rule_out_stays_in_doubt_where_the_task_goes():
    step = euler(lambda p, v, u: u - 4 * p - p**3 - v)
    far = JOINT.replace("p**2", "(p - 2)**2")
    task, dynamics = learned(far, episodes(step, 3, noise=0.01, size=0.5))
    x, u = np.array([[0.0, 0.0], [2.0, 0.0]]), np.zeros((2, 1))
    miss, bar = (predict(task, dynamics, x, u) - step(x, u))[:, 1], error_bar(task, dynamics, x, u)
    assert (np.abs(miss) < 3 * bar).all()
    assert bar[0] < 0.005 < 0.1 < bar[1]


def test_terms_that_only_stand_for_doubt_do_not_move_the_estimate():
    step = euler(lambda p, v, u: u - p - v * np.abs(v))
    far = JOINT.replace("p**2", "(p - 30)**2")
    task, dynamics = learned(far, episodes(step, 10, noise=0.02))
    x, u = np.array([[30.0, 0.0]]), np.zeros((1, 1))
    assert predict(task, dynamics, x, u) == pytest.approx(step(x, u), abs=0.2)
    assert error_bar(task, dynamics, x, u) > 1


def test_the_users_features_and_known_entries_stay():
    text = JOINT + "features: [v, u, sin(3*p), auto]\nknown_entries: {v: {u: 0.05}}"
    step = euler(lambda p, v, u: u - 4 * np.sin(3 * p) - v * np.abs(v))
    task, dynamics = learned(text, episodes(step, 4, noise=0.002))
    row = dict(zip(task.features, dynamics.matrix[1], strict=True))
    assert task.features[:3] == ["v", "u", "sin(3*p)"]
    assert (row["u"], dynamics.covariance[1, 1, 1]) == (0.05, 0)
    assert [row["sin(3*p)"], row["v*abs(v)"]] == pytest.approx([-0.2, -0.05], rel=0.05)


def test_with_no_velocity_sensor_the_terms_build_on_the_rate():
    step = euler(lambda p, v, u: gravity(p, v, u) - 0.3 * v * np.abs(v))
    task = parse_task(ONE + ANGLE).lifted(2)
    seen, unseen = (
        DataSet.of(task, (lift(task, Episode(a[:, :1], b, c[:, :1]), 0) for a, b, c in each))
        for each in (episodes(step, 4, spread=1), episodes(step, 2, seed=1))
    )
    choice, rows = choose(seen, 0), unseen.sample(0)
    miss = predict(choice.task, choice.fit(seen, 0), rows.states, rows.inputs) - rows.targets
    assert any("rate(p)" in name for name in choice.task.features[len(task.features) :])
    assert np.std(miss[:, 0]) < 0.05 * np.std(np.diff(rows.states[:48, 0], 2))


@pytest.mark.parametrize(("size", "noise"), [(0.0, 0.0), (0.0, 0.01), (1e-9, 0.0), (1e9, 1.0)])
def test_poor_data_give_a_finite_model(size, noise):
    estimator = Estimator(parse_task(JOINT + ANGLE))
    estimator.add(episodes(euler(gravity), 1, noise, size)[0])
    dynamics = estimator.fitted().dynamics
    assert all(np.isfinite(part).all() for part in vars(dynamics).values() if part is not None)
    assert dynamics.excited[2] == bool(size)


def test_the_report_gives_equations_and_a_line_that_a_task_file_accepts():
    step = euler(lambda p, v, u: np.clip(u, -2, 2) - 15 * np.sin(p))
    task, dynamics = learned(JOINT + ANGLE, episodes(step, 4, noise=0.001, spread=1))
    model = Model(task, dynamics, 4, np.zeros(0), np.zeros((dynamics.matrix.size, 0)), True, [])
    assert {"sin(p)", "clip(u, -2, 2)"} < set(parse_task(JOINT + features_line(model)).features)
    written = [line.split(": ")[1] for line in equations(model).splitlines()]
    x, u = fresh_points(step)
    assert parse_formulas(written, "pvu", 1)(np.c_[x, u]) == pytest.approx(step(x, u), abs=0.01)


def test_the_slope_of_the_simulation_error_is_that_of_finite_differences():
    task = parse_task(JOINT + "features: [v, u, sin(p), v*u]\nknown: {p: p + dt*sin(v)}")
    data = DataSet.of(task, episodes(euler(gravity), 2, noise=0.01))
    usable, matrix = data.whole(1), np.array([[0.95, 0.1, -0.6, 0.01]])
    windows = Windows(data, usable, 1, np.flatnonzero(usable)[::7], 20, False)
    changes = [windows.errors(matrix + d) / windows.errors(matrix - d) for d in 1e-6 * np.eye(4)]
    slopes = np.log(changes)[:, 0] / 4e-6
    assert windows.gauss_newton(matrix)[1].sum(axis=0) == pytest.approx(slopes, rel=1e-4)


def overflowing(seed):
    """A level behind a lag and a lid, seen through a noisy sensor."""
    rng = np.random.default_rng(seed)
    inputs = gaussian_filter1d(rng.normal(size=(900, 1)), 8, axis=0) * 5
    flow, levels = 0.0, [0.0]
    for (u,) in inputs:
        flow += 0.15 * (u - flow)
        levels.append(min(levels[-1] + 0.1 * (flow - levels[-1]), 0.6))
    read = np.array(levels)[:, None] + rng.normal(0, 0.01, (901, 1))
    return Episode(read[:-1], inputs, read[1:])


def free_run_error(task, dynamics):
    unseen = DataSet.of(task, [lift(task, overflowing(1), 0)])
    steps = np.flatnonzero(unseen.whole(0))
    path = predicted(unseen, dynamics, steps[:1], len(steps)).states[1:, 0, 0]
    return np.sqrt(np.mean((path - unseen.next_states[steps, 0]) ** 2))


def test_a_log_gets_features_that_simulate_it():
    errors = []
    for text in ONE, ONE + "features: [p, u, 1]":
        estimator = Estimator(parse_task(text + "\ndelay: 0"), robust=False)
        estimator.add(overflowing(0))
        data, dynamics, *_ = for_logs(estimator.full, None)
        errors.append(free_run_error(data.task, dynamics))
    assert errors[0] < min(0.05, 0.5 * errors[1])


def test_tame_terms_are_fitted_to_a_long_simulation():
    task = parse_task(ONE).lifted(1)
    data = DataSet.of(task, [lift(task, overflowing(0), 0)])
    found, affine = OutputError(data, 0), Estimator(task, plain=True, robust=False)
    affine.add(data.episode)
    error = free_run_error(found.task, found.dynamics(data))
    assert found.horizons[-1] >= 320
    assert error < 0.5 * free_run_error(task, affine.fit())

"""What a log cannot tell is said so, and what it can tell is not doubted."""

import numpy as np
import pytest
from scipy.signal import lfilter

import task_explore as te
from task_explore.analysis.fitting import Method, fit
from task_explore.analysis.preparation import prepare
from task_explore.estimation.validation import HORIZONS, held_out
from task_explore.task.task import parse_task

TASK = parse_task("""
{name: cart, dt: 0.1, horizon: 30, states: [v], inputs: [u], features: [v, u], start: {v: 1},
 cost: v**2 + 0.1*u**2, power: 1, policy: lqr, max_delay: 0.3}
""")


@pytest.fixture
def fitted(tmp_path):
    def fitted(law, count=800, delay=0, sensor=0.0, step=None, noise=0.05, seed=0, **method):
        rng, v, rows = np.random.default_rng(seed), 0.0, []
        sent = [0.0] * delay
        for k in range(count):
            seen = v + sensor * rng.normal()
            sent.append(law(k, seen, rng))
            rows.append((0.1 * k, seen, sent[-1]))
            acting = sent[-1 - delay]
            v = (step(v, acting) if step else 0.9 * v + 0.3 * acting) + noise * rng.normal()
        np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="t,v,u")
        return fit(TASK, prepare(TASK, [tmp_path / "log.csv"]), Method(**method))

    return fitted


def validation(result):
    return held_out(result.checks.data, result.model.dynamics)


def white(k, v, rng):
    return rng.normal()


def square(k, v, rng):
    return float(k // 40 % 2) * np.cos(k // 80)


@pytest.mark.parametrize(
    ("law", "options", "cause"),
    [
        (lambda k, v, rng: 0.0, {}, "u never changes"),
        (lambda k, v, rng: 0.0, {"noise": 0.0}, "u never changes"),
        (lambda k, v, rng: 0.5, {"sensor": 0.1}, "u never changes"),
        (lambda k, v, rng: 0.5 + 1e-3 * rng.normal(), {}, "no measurable effect"),
        (white, {"step": lambda v, u: 0.9 * v}, "no measurable effect"),
        (lambda k, v, rng: -0.8 * v, {}, "mirrors the state"),
        (lambda k, v, rng: 1 - 0.8 * v, {"sensor": 0.05}, "mirrors the state"),
        (lambda k, v, rng: round(-0.8 * v, 3), {}, "mirrors the state"),
        (white, {"count": 9}, "record for longer"),
        (white, {"count": 2}, "record for longer"),
    ],
)
def test_an_uninformative_log(fitted, law, options, cause):
    result = fitted(law, **options)
    assert result.model.verdict == "uninformative"
    assert cause in " ".join(result.model.judgement.doubts)
    assert result.model.notes[0] == result.model.judgement.headline


@pytest.mark.parametrize("delay", [4, 9])
def test_a_delay_that_the_task_rules_out(fitted, delay):
    verdict = fitted(lambda k, v, rng: np.sin(k // 6 * 7.0), delay=delay).model.judgement
    assert verdict.level != "informative"
    assert f"best 0.{delay} s later" in " ".join(verdict.doubts)


def test_one_sine_wave_cannot_show_the_delay(fitted):
    verdict = fitted(lambda k, v, rng: np.sin(0.2 * k), delay=2).model.judgement
    assert "to tell a delay from" in " ".join(verdict.doubts)


def test_a_missing_feature_is_named(fitted):
    verdict = fitted(
        white, step=lambda v, u: 0.8 * v + 0.3 * u + 0.3 * u * v / (1 + v * v) ** 0.5
    ).model.judgement
    assert verdict.level == "doubtful"
    assert "follows u*v" in verdict.doubts[0]


@pytest.mark.parametrize("sensor", [0.0, 0.05])
def test_a_closed_loop_with_a_signal_of_its_own_gives_the_truth(fitted, sensor):
    result = fitted(lambda k, v, rng: -0.8 * v + 0.3 * rng.normal(), 2000, delay=1, sensor=sensor)
    assert (result.model.verdict, result.model.delay) == ("informative", 1)
    assert result.checks.inputs[0].closed_loop or result.checks.inputs[0].own_share < 0.9
    assert not result.checks.refined
    np.testing.assert_allclose(result.model.matrix, [[0.9, 0.3]], atol=0.02)


def test_rare_steps_without_noise_are_no_spikes(fitted):
    result = fitted(lambda k, v, rng: float(k in (300, 600)), delay=2, noise=0.0)
    assert (result.model.delay, result.model.dynamics.transitions) == (2, 797)
    np.testing.assert_allclose(result.model.matrix, [[0.9, 0.3]], atol=1e-9)


def test_held_out_errors_are_those_of_the_true_model(fitted):
    errors = validation(fitted(white, 6000))
    ahead = np.array(HORIZONS)
    np.testing.assert_allclose(
        errors.model[:, 0], 0.05 * np.sqrt((1 - 0.81**ahead) / 0.19), rtol=0.08
    )
    variance = (0.3**2 + 0.05**2) / 0.19
    np.testing.assert_allclose(
        errors.hold_last[:, 0], np.sqrt(2 * variance * (1 - 0.9**ahead)), rtol=0.08
    )


def coloured(seed):
    """A push that wanders, which no feature describes and a one-step fit takes for inertia."""
    rng, push = np.random.default_rng([seed, 1]), [0.0]

    def step(v, u):
        push[0] = 0.8 * push[0] + 0.05 * rng.normal()
        return 0.6 * v + 0.3 * u + push[0]

    return step


def test_refinement_mends_what_a_one_step_fit_gets_wrong(fitted):
    plain, chosen = (
        fitted(square, 3000, step=coloured(0), noise=0.0, refine=refine) for refine in (False, None)
    )
    assert abs(chosen.model.matrix[0, 0] - 0.6) < 0.5 * abs(plain.model.matrix[0, 0] - 0.6)


@pytest.mark.parametrize(("centre", "level"), [(0, "informative"), (10, "uninformative")])
def test_an_unseen_feature_counts_only_if_the_task_goes_there(tmp_path, centre, level):
    task = parse_task(f"""
    {{name: well, dt: 0.1, horizon: 20, states: [v], inputs: [u], power: 1, delay: 0,
      features: [v, u, "max(4 - (v - 10)**2, 0)"], cost: (v - {centre})**2 + 0.01*u**2,
      policy: {{parameters: {{k: 0.5, c: 0}}, inputs: {{u: c - k*v}}}}}}
    """)
    pushes, noise = np.random.default_rng(0).normal(size=(2, 500))
    rows = np.c_[0.1 * np.arange(500), lfilter([0, 1], [1, -0.5], pushes + 0.1 * noise), pushes]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="t,v,u")
    verdict = fit(task, prepare(task, [tmp_path / "log.csv"]), Method()).model.judgement
    assert verdict.level == level
    assert ("do not excite" in " ".join(verdict.notes)) == (level == "uninformative")


def test_the_one_hit_on_a_bump_is_kept_and_a_spike_beside_it_is_not(tmp_path):
    task, rng = te.load_task("bumps"), np.random.default_rng(0)
    truth = np.array([0.8, 1.0, *[-3.0] * 10])
    x, rows = np.zeros(1), []
    for k in range(300):
        u = 0.1 * rng.normal(size=1) if k != 150 else 10 - 0.8 * x
        rows.append([k * task.dt, *x, *u])
        x = task.phi(x, u) @ truth + 0.002 * rng.normal(size=1)
    rows[60][1] += 3
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="t,x,u")
    data = prepare(task, [tmp_path / "log.csv"])
    assert [(each.kind, each.amount) for each in data.adjustments] == [("spike", 1)]
    assert (
        np.count_nonzero(~np.isnan(data.episodes[0].next_states + data.episodes[0].states)) == 297
    )

import numpy as np
import pytest

from task_explore.errors import DataError, TaskError, UsageError
from task_explore.plants.homing import Homing, reset_mode
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import load_task, parse_task

ECHO = """
dt: 0.1
horizon: 10
states: [x]
inputs: [u]
trim: {u: 7}
features: [x, u]
cost: x**2 + u**2
power: 1
"""


def echo(extra="", dynamics="u", seed=0):
    """A plant whose state is the input that acted."""
    task = parse_task(ECHO)
    return make_plant(task, parse_world(task, f"dynamics: {{x: '{dynamics}'}}\n{extra}", "w"), seed)


def play(plant, inputs):
    return np.array([plant.step([u])[0] for u in inputs])


@pytest.mark.parametrize("name", ["drone", "car", "bumps", "diff_drive"])
def test_steps_are_the_worlds_equations_plus_its_noise(name):
    task = load_task(name)
    world = load_world(task)
    plant, rng = make_plant(task, world, seed=1), np.random.default_rng(0)
    inputs = rng.standard_normal((4000, len(task.inputs)))
    states = np.array([plant.reset(), *map(plant.step, inputs)])
    noise = states[1:] - world.next_state(states[:-1], inputs)
    size = np.sqrt(np.outer(np.diag(world.noise), np.diag(world.noise)))
    assert (np.abs(noise.T @ noise / len(noise) - world.noise) <= 0.1 * size + 1e-20).all()


def test_every_function_agrees_with_the_batched_world():
    text = (
        "sin(u) + cos(u)*tan(u) + tanh(u) + exp(u)*log(2 + u) + sqrt(abs(u))*sign(u) + atan(u)"
        " + min(u, 0.1) - max(u, 0.2, x) + atan2(u, 2) + wrap(9*u) + asin(u) + clip(u, 0, 0.3)"
    )
    world = parse_world(parse_task(ECHO), f"dynamics: {{x: '{text}'}}", "w")
    for u in np.linspace(-0.9, 0.9, 7):
        assert echo(dynamics=text).step([u]) == pytest.approx(world.next_state([0], [u]))


def test_chance_depends_on_the_seed_and_the_episode_alone():
    rough = "noise: {std: 1}\nsensor_noise: {std: 1}\njitter: 50 ms\ndropped: 20%"
    first, second, other = echo(rough), echo(rough), echo(rough, seed=1)
    episodes = [[first.reset()[0], *play(first, range(100))] for _ in range(3)]
    np.testing.assert_array_equal([second.reset(2)[0], *play(second, range(100))], episodes[2])
    assert len({episodes[0][0], episodes[1][0], other.reset()[0]}) == 3


@pytest.mark.parametrize(
    ("delay", "acting"),
    [("0", [1, 2, 3, 4]), ("0.3 s", [7, 7, 7, 1]), ("125 ms", [7, 2.5, 1.75, 2.75])],
)
def test_delay_holds_trim_first_and_splits_a_step(delay, acting):
    np.testing.assert_allclose(play(echo(f"delay: {delay}"), [1, 2, 3, 4]), acting)


def test_jitter_adds_to_the_delay_and_never_reorders():
    sent = np.arange(10.0, 3010)
    acting = play(echo("delay: 1 step\njitter: 3 steps"), sent)[5:]
    assert (np.diff(acting) >= -1e-9).all()
    lag = sent[5:] - acting
    assert 1 <= lag.min() < 1.5 < 3 < lag.max() <= 4


def test_lost_commands_are_held_and_lost_states_are_nan():
    plant, sent, seen, acting = echo("dropped: 10%"), np.arange(10.0, 4010), [], []
    for u in sent:
        seen.append(plant.step([u])[0])
        acting.append(plant.true_state[0])
    held = np.array(acting) != sent
    assert held.mean() == pytest.approx(0.1, abs=0.02)
    assert (np.diff(acting)[held[1:]] == 0).all()
    assert np.isnan(seen).mean() == pytest.approx(0.1, abs=0.02)


def test_sensor_noise_does_not_move_the_robot():
    plant = echo("sensor_noise: {std: 0.5}", dynamics="x")
    assert play(plant, np.zeros(3000)).std() == pytest.approx(0.5, rel=0.1)
    assert plant.true_state == 0


@pytest.mark.parametrize("dynamics", ["x**2 + 10", "exp(x) + 9", "log(x - 1)", "(x - 1)**0.3"])
def test_a_world_that_overflows_says_where(dynamics):
    with pytest.raises(DataError, match=r"overflows or is undefined at x = .*`fallback`"):
        play(echo(dynamics=dynamics), np.zeros(20))


def test_wrong_calls_are_refused():
    with pytest.raises(DataError, match="give u"):
        echo().step([1, 2])
    with pytest.raises(UsageError, match="only the PyBullet vehicles"):
        make_plant(load_task("drone"), load_world(load_task("drone")), window=True)


@pytest.mark.parametrize(
    ("extra", "simulated", "real"),
    [
        ("", "manual", "manual"),
        ("fallback: {u: -x}", "manual", "fallback"),
        ("fallback: {u: -x}\nrobot: {reset: {timeout: 3}}", "fallback", "fallback"),
        ("fallback: {u: -x}\nrobot: {reset: none}", "none", "none"),
    ],
)
def test_reset_mode(extra, simulated, real):
    task = parse_task(ECHO + extra)
    assert (reset_mode(task, True), reset_mode(task, False)) == (simulated, real)


def test_home_means_staying_there_whole_turns_aside():
    homing = Homing(parse_task(ECHO + "angles: [x]\nrobot: {reset: {timeout: 0.75}}"))
    path = [1, 0.05, -1, 2 * np.pi, np.nan, 4 * np.pi - 0.05]
    assert [homing.arrived(np.array([x])) for x in path] == [False] * 5 + [True]
    assert not homing.arrived(np.array([2.0])) and not homing.timed_out
    assert not homing.arrived(np.array([2.0])) and homing.timed_out
    assert "'x' is 2 away" in homing.failure()


def test_scheduled_changes_add_up_until_a_teleport():
    changes = "changes: [{at: 0.3 s, define: {b: 1}}, {at: 1 step, define: {a: 2}}]"
    plant = echo(f"define: {{a: 1, b: 0}}\n{changes}", "a*u + b")
    for _ in range(2):
        plant.reset()
        assert play(plant, [1, 1, 1, 1]).tolist() == [1, 2, 2, 3]
    with pytest.raises(TaskError, match="'c' is not one of a"):
        echo("define: {a: 1}\nchanges: [{at: 1 s, define: {c: 1}}]")


@pytest.mark.parametrize("change", ["payload: 100%", "thrust_gain: 0.5"])
def test_a_quadrotor_changes_in_flight(change):
    task = load_task("quadrotor")
    text = f"quadrotor: {{drag: 0}}\nchanges: [{{at: 2 steps, quadrotor: {{{change}}}}}]"
    with make_plant(task, parse_world(task, text, "w")) as plant:
        speeds = [plant.step([0, 0, 0])[5] for _ in range(3)]
    assert speeds == pytest.approx([0, 0, -9.81 / 2 * task.dt], abs=1e-3)

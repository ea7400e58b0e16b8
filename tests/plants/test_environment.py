import numpy as np
import pytest

from task_explore.errors import TaskError
from task_explore.plants.homing import Homing
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import load_task, parse_task

PENDULUM = load_task("pendulum")


def flown(task, world, steps, seed=0):
    with make_plant(task, world, seed) as plant:
        return np.array([plant.reset(), *(plant.step([0.3]) for _ in range(steps))])


def test_an_environment_follows_its_equations_through_whole_turns():
    states = flown(PENDULUM, load_world(PENDULUM, "gym:Pendulum-v1"), 250)  # past its time limit
    expected = load_world(PENDULUM).next_state(states[:-1], [0.3])
    slow = np.abs(expected[:, 1]) < 8
    assert np.abs(states[:, 0]).max() > np.pi
    assert states[1:][slow] == pytest.approx(expected[slow], abs=1e-5)


def test_a_longer_step_repeats_the_action_and_states_may_be_named():
    slow = parse_task(PENDULUM.source.replace("0.05", "0.1"))
    text = "gymnasium: {id: Pendulum-v1, states: {theta: atan2(obs1, obs0), omega: -obs2}}"
    plain = flown(PENDULUM, load_world(PENDULUM, "gym:Pendulum-v1"), 10)
    assert flown(slow, parse_world(slow, text, "w"), 5) == pytest.approx(plain[::2] * [1, -1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gymnasium: Pendulm-v1", "Did you mean: `Pendulum`"),
        ("gymnasium: CartPole-v1", "actions are Discrete.* must be continuous"),
        ("gymnasium: {id: Pendulum-v1, states: {theta: obs0}}", "obs0 to obs2: .*omega"),
        ("gymnasium: {id: Pendulum-v1, states: {theta: obs3, omega: 0}}", "'obs3' is not one of"),
        ("gymnasium: Pendulum-v1\nnoise: {std: 1}", "use sensor_noise"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(text, message):
    with pytest.raises(TaskError, match=f"^w.yaml: .*{message}"):
        parse_world(PENDULUM, text, "w.yaml")


@pytest.mark.parametrize("name", [None, "gym:Pendulum-v1"])
def test_resets_cover_the_range_of_starts_and_repeat(name):
    with make_plant(PENDULUM, load_world(PENDULUM, name)) as plant:
        starts = np.array([plant.reset() for _ in range(100)])
        assert (plant.reset(7) == starts[7]).all()
    assert np.abs(starts).max(axis=0) == pytest.approx([np.pi, 1], rel=0.1)
    assert starts.std(axis=0) == pytest.approx(np.array([np.pi, 1]) / 3**0.5, rel=0.15)


@pytest.mark.parametrize(("x", "home"), [([9, -1.05], True), ([0, 1.2], False)])
def test_anywhere_in_the_range_of_starts_is_home(x, home):
    homing = Homing(PENDULUM)
    assert [homing.arrived(np.array(x)) for _ in range(4)][-1] == home

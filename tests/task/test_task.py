import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import task_explore as te
from task_explore.errors import UsageError
from task_explore.task.schema import TaskFile
from task_explore.task.task import builtin_tasks, parse_task

ROOT = Path(__file__).parents[2]
CART = ROOT / "tests/data/cart.yaml"
LAW = "{parameters: {k: 1}, inputs: {u: -k*p}}"


def test_the_cart_means_what_it_says():
    task = te.load_task(CART)
    assert (task.name, task.dt, task.horizon, task.budget) == ("cart", 0.05, 40, 160)
    assert (task.learned_states, task.known_states) == (["v"], ["p"])
    assert task.feature_names == ["p", "v", "force", "drag", "1"]
    x, u = [2.0, -3.0], [4.0]
    assert task.start_state.tolist() == [1, 0]
    assert task.phi(x, u).tolist() == [2, -3, 4, -9, 1]
    assert task.known_next(x, u) == pytest.approx([1.85])
    assert task.step_cost(x, u) == pytest.approx(4 + 0.9 + 0.16)
    assert task.fallback_input(x).tolist() == [5]
    assert task.policy_law(x, task.context(), [2, 10]).tolist() == [26]
    assert task.state_bounds.tolist() == [[-2, -np.inf], [2, np.inf]]
    assert task.parameters["kp"].bounds == (-9, 11)
    assert task.serve == "finite_horizon"


@pytest.mark.parametrize("name", builtin_tasks())
def test_builtin_tasks_load_and_travel_to_workers(name):
    task = te.load_task(name)
    assert task.name == name
    assert pickle.loads(pickle.dumps(task)).phi.same_as(task.phi)


@pytest.mark.parametrize(
    "name",
    [
        *("E", "I", "gamma", "lambda_", "S", "N", "on", "y", "no", "true", "nan", "pi", "dt"),
        *("sin", "max", "x1", "u0", "shared0", "groups", "Sign", "_", "θ", "速度"),
        *("\N{MICRO SIGN}", "\N{GREEK PHI SYMBOL}", "x\N{COMBINING DOT ABOVE}"),
    ],
)
def test_a_state_may_have_any_name(make, name):
    task = make(
        states=f"[{name}, p]",
        start=f"{{{name}: 1e-3}}",
        features=f"[{name}, sin({name})*max(p, {name}), u]",
        cost=f"1e-3*{name}**2",
        policy=LAW,
    )
    assert task.states == [name, "p"]
    assert task.start_state.tolist() == [0.001, 0]
    assert task.phi([2, 3], [5]) == pytest.approx([2, 3 * np.sin(2), 5])
    assert task.step_cost([2, 3], [5]) == pytest.approx(0.004)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"# My cart\n\n---\n{text}\n\n...\n",
        lambda text: text.replace("horizon:", "Horizon :").replace("power:", "POWER:"),
        lambda text: text.replace("dt: 0.05", "dt: 5E-2").replace("power: 4", 'power: "4"'),
        lambda text: text.replace("dt: 0.05", "dt: 1/20").replace("[p, v]", "\n  - p\n  - v"),
        lambda text: text.replace("-2*p", "\N{MINUS SIGN}2*p").replace("[-5", "[\N{MINUS SIGN}5"),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").replace("- 3", "\N{EN DASH} 3"),
        lambda text: text + "goal:\nangles:\n",
    ],
)
def test_other_ways_to_save_a_file_give_the_same_task(tmp_path, resave):
    def meaning(task):
        numbers = task.dt, task.budget, task.input_bounds.tolist(), task.states
        return numbers, task.basis.expressions, task.fallback_law.expressions

    path = tmp_path / "my cart.yaml"
    path.write_bytes(resave(CART.read_text()).encode())
    assert meaning(te.load_task(path)) == meaning(te.load_task(CART))


def test_commas_of_functions_survive_yaml_brackets(make):
    task = make(features="[clip(u, -1, max(1, 2)), p]", fallback="{u: min(p, v, 0)}", policy=LAW)
    assert task.phi([7, 0], [5]).tolist() == [2, 7]
    assert task.fallback_input([7, -4]).tolist() == [-4]


def test_the_budget_and_the_limits_use_trim_scale_and_rates(make):
    task = make(trim="{u: 10}", scale="{u: 2}", limits="{u: [0, 12]}", rate_limits="{u: 5}")
    assert task.energy([[10], [14], [8]]) == 5
    assert task.limit_input(np.array([[-1], [5], [20]])).ravel().tolist() == [0, 5, 12]
    assert task.limit_input(np.array([20]), np.array([10])).tolist() == [10.5]
    assert task.fallback_input([1, 2]).tolist() == [10]


def test_the_cost_follows_goal_and_time(make):
    task = make(goal="{a: 1, b: 2}", cost="(p - a - b*t)**2 + u**2")
    assert task.step_cost([0, 0], [0], t=3) == 49
    assert task.step_cost([0, 0], [0], t=3, goal={"b": 0}) == 1
    assert task.step_cost([0, 0], [0], t=[1, 2], goal=[0, 1]).tolist() == [1, 4]
    with pytest.raises(UsageError, match="'c' is not one of a, b"):
        task.context(goal={"c": 1})


def test_nominal_dynamics_and_known_entries_become_rows_of_a(make):
    task = make(
        features="[p, v, 2*u, (p + 1)**2, 1]",
        policy=LAW,
        nominal="{dynamics: {p: p + dt*u + p**2, v: 0}}",
        known_entries="{v: {u * 2: 0.5}}",
    )
    nan = np.nan
    expected = [[-1, nan, 0.05, 1, -1], [nan, 0, nan, nan, nan]]
    np.testing.assert_allclose(task.nominal_matrix, expected)
    np.testing.assert_equal(task.known_matrix, [[nan] * 5, [nan, nan, 0.5, nan, nan]])


def test_hardware_is_served_the_stationary_policy_unless_the_file_says_otherwise():
    task = te.load_task("diff_drive")
    assert task.serve == "stationary"
    assert parse_task(task.source + "serve: Finite-Horizon\n").serve == "finite_horizon"


def test_stepping_from_the_start_in_place_leaves_the_task_alone():
    x = te.load_task(CART).start_state
    x += 5
    assert te.load_task(CART).start_state.tolist() == [1, 0]


def test_the_manual_has_every_key_and_examples_that_load():
    manual = (ROOT / "docs/task-files.md").read_text("utf-8")
    assert [key for key in TaskFile.model_fields if f"| `{key}` |" not in manual] == []
    whole = [text for text in re.findall(r"```yaml\n(.*?)```", manual, re.S) if "states:" in text]
    assert [parse_task(text).name for text in whole] == ["cart", "lift"]

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import yaml

import task_explore as te
from benchmarks import _exports as rig
from benchmarks._exports import Compiled, assert_close, closed_loop, python_policy
from task_explore.analysis.export import to_c

OK, BAD_ARGUMENT, UNDEFINED, FINISHED = range(4)
CART = {
    "dt": 0.1,
    "horizon": 3,
    "power": 1,
    "states": ["p", "v"],
    "inputs": ["force"],
    "features": ["p", "v", "force"],
    "goal": {"aim": 0},
    "cost": "(p - aim)**2 + force**2",
    "trim": {"force": 0.25},
    "limits": {"force": [-5, 5], "p": [-2, 2]},
}


def cart(law=None, delay=0, **changes):
    policy = {"parameters": {"k": 1}, "inputs": {"force": law}} if law else "lqr"
    task = te.Task(yaml.safe_dump(CART | {"policy": policy} | changes), "cart")
    return rig.model_on(task, np.array([[1, 0.1, 0], [0, 1, 0.1]]), delay, [1.0] * bool(law))


@pytest.mark.parametrize("seed", range(16))
def test_c_follows_python_in_closed_loop(seed, tmp_path):
    model = rig.random_model(seed)
    compiled, n_x = Compiled(model, tmp_path, "-O3"), len(model.full.task.states)
    for finite_horizon in {False, model.task.design == "lqr"}:
        expected = closed_loop(model, python_policy(model, finite_horizon), seed)
        assert_close(closed_loop(model, compiled.policy(finite_horizon), seed), expected)
    for row in expected:
        assert_close(compiled.step(row[:n_x], row[n_x:]), model.full.predict(row[:n_x], row[n_x:]))


def test_a_fault_gives_trim_and_the_next_good_state_is_served(tmp_path):
    model = cart(delay=1)
    compiled = Compiled(model, tmp_path)
    compiled.reset()
    for x, goal in [([np.nan, 0], None), ([0, np.inf], None), ([0, 0], [np.nan])]:
        assert compiled.call(x, goal) == (BAD_ARGUMENT, 0.25)
    assert compiled.call([1, 0], finite_horizon=True) == (FINISHED, 0.25)
    assert compiled.call([1, 0]) == (OK, pytest.approx(model.law()([1, 0])))


@pytest.mark.parametrize("lost", [1, 2, 5])
def test_lost_states_are_interpolated_in_the_memory(lost, tmp_path):
    plain = cart("-k*p - rate(p)", delay=1)
    lifted = plain.task.lifted(3)
    matrix = 0.02 * np.random.default_rng(0).normal(size=lifted.identity.shape)
    model = replace(plain, lifted=rig.model_on(lifted, matrix, 1, [1.0]))
    compiled, law, sent = Compiled(model, tmp_path), model.law(), []
    compiled.reset()
    for step, x in enumerate(np.linspace([0.1, 0.2], [0.3, -0.1], lost + 4)):
        missing = 2 <= step < 2 + lost
        expected = law(x, history=sent)
        status, u = compiled.call(x + (np.nan if missing else 0))
        assert (status, u) == ((BAD_ARGUMENT, 0.25) if missing else (OK, pytest.approx(expected)))
        sent.append(u)


def test_an_undefined_law_is_taken_beside_its_gap_or_is_a_fault(tmp_path):
    model = cart("k*atan(v/p) + max(sqrt(1 - p), 0)")
    compiled = Compiled(model, tmp_path)
    compiled.reset()
    assert compiled.call([0, 0]) == (OK, pytest.approx(model.law()([0, 0])))
    assert compiled.call([2, 0]) == (UNDEFINED, 0.25)


def test_rate_limits_count_from_the_input_that_was_really_sent(tmp_path):
    compiled = Compiled(cart("-100*k*p", rate_limits={"force": 10}), tmp_path)
    compiled.reset([3.0])
    assert compiled.call([1, 0]) == (OK, 2.0)
    compiled.library.model_sent(rig.pointer(compiled.controller), rig.pointer([-4.5]))
    assert compiled.call([1, 0]) == (OK, -5.0)


def test_users_text_stays_text(tmp_path):
    hostile = '*/ #error "$p" /* /*/ ??/ %s \\'
    notes = [hostile, "a\n#error b\r\x00\u202e\ud800 *\\\n/ #error c", "**//**//", "???/"]
    goal = {"aim": 0, "θ_µ": 1, "double": 2}
    compiled = Compiled(replace(cart(name=hostile, goal=goal), notes=notes), tmp_path)
    names = (ctypes.c_char_p * 3).in_dll(compiled.library, "model_goal_names")
    assert [name.decode() for name in names] == list(compiled.task.goal)
    assert "#error" not in compiled.files["model.h"].partition("*/")[2]


def test_the_header_says_what_is_left_behind():
    header = to_c(cart())["model.h"]
    assert "safety filter" in header
    assert "p in [-2, 2]" in header


def test_a_policy_that_does_not_stabilise_is_left_out(tmp_path):
    compiled = Compiled(replace(cart(), stabilising=False), tmp_path)
    assert "does not stabilise" in compiled.files["model.h"]
    assert not hasattr(compiled.library, "model_policy")


def test_two_models_and_the_manuals_example_link_into_cpp_with_only_maths(tmp_path):
    for name, text in (to_c(cart()) | to_c(cart("-k*sin(p)"), "arm")).items():
        (tmp_path / name).write_text(text, "utf-8")
    main = "int main() { double x[2] = {1, 0}, u; on_activate(); return !on_update(x, &u); }"
    example = rig.manual_code("c", "model_policy")
    (tmp_path / "main.cpp").write_text(f'#include "arm.h"\n{example}{main}\n')

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run(*rig.GCC, "-fno-stack-protector", "-c", "model.c", "arm.c")
    assert run("nm", "-uj", "model.o", "arm.o").split() == ["sin"]
    run("gcc", "-Wall", "-Wextra", "-Werror", "main.cpp", "model.o", "arm.o", "-lm")
    run("./a.out")


@pytest.mark.parametrize("name", ["my-robot", "2wd", "", "math", "é", "a\n"])
def test_a_prefix_that_c_cannot_take_is_refused(name):
    with pytest.raises(te.TaskExploreError, match="cannot begin the names"):
        to_c(cart(), name)

"""The files alone, through the reader in the manual."""

import json
import re
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

import task_explore as te
from benchmarks import _exports as rig
from benchmarks._exports import assert_close, closed_loop, python_policy
from task_explore.analysis.export.plain import exported
from task_explore.cli import build_app


@pytest.mark.parametrize("seed", range(16))
def test_the_manuals_reader_follows_python_in_closed_loop(seed, tmp_path):
    model = rig.random_model(seed)
    task, n_x = model.full.task, len(model.full.task.states)
    for finite_horizon in {False, task.design == "lqr"}:
        reader = rig.reader(model, tmp_path)
        expected = closed_loop(model, python_policy(model, finite_horizon), seed)
        act = partial(reader.act, finite_horizon=finite_horizon)
        assert_close(closed_loop(model, act, seed), expected)
    x, u = np.split(expected[-1], [n_x])
    assert_close(reader.step(x, u), model.full.predict(x, u))
    names = [*reader.full_states, *reader.inputs, "t", *reader.goal_names]
    cost = rig.READER["evaluate"]([reader.cost], names, [*x, *u, 0.7, *reader.goal])
    assert_close(cost, task.step_cost(x, u, 0.7))
    assert all(f"`{key}`" in rig.MANUAL for key in exported(model))


def test_a_stationary_gain_is_given_only_where_it_is_right_at_all_times():
    given = []
    for model in map(rig.random_model, range(0, 16, 2)):
        entries, x = exported(model), np.ones(len(model.task.states))
        given.append("stationary_gain" in entries)
        if given[-1] and not model.delay:
            u = model.task.limit_input(
                entries["stationary_gain"] @ [*model.full.task.at_rest(x), 1]
            )
            assert_close(u, model.law()(x, time=12.3))
        assert given[-1] != bool(re.search(r"\bt\b", model.task.define["mix"] + model.task.cost))
    assert set(given) == {True, False}


def test_a_model_that_defeats_the_riccati_recursion_is_still_written():
    text = "{dt: 1, horizon: 400, power: 1, states: [p], inputs: [a, b], features: [p, a, b], "
    task = te.Task(text + "cost: p**2 + a**2 + b**2}", "twin inputs")
    entries = exported(rig.model_on(task, np.array([[3, 1e9, 1e9]])))
    assert np.isfinite(entries["response"]).all()


def export(*arguments):
    return CliRunner().invoke(build_app(), ["export", *arguments], catch_exceptions=False).output


def test_the_command_writes_the_form_that_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rig.random_model(0).save("model.json")
    for options in ("", "--c", "--casadi", "--out arm.c", "--c --out firmware", "--out a.JSON"):
        assert "Left behind" in export(".", *options.split())
    written = "export.json export.npz model.h model.c model.casadi arm.h arm.c a.JSON model.json"
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*")} == {
        *written.split(),
        *("firmware/model.h", "firmware/model.c"),
    }
    document, arrays = json.loads((tmp_path / "a.JSON").read_text()), np.load("export.npz")
    assert all(np.array_equal(arrays[key], document[key]) for key in arrays)
    for options, reason in {
        "--c --casadi": "different forms",
        "--c --out b.json": "different forms",
        "--out b.mat": "give a folder",
        "--out arm.h": "never overwritten",
    }.items():
        with pytest.raises(te.TaskExploreError, match=reason):
            export(".", *options.split())

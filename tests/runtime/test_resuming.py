"""Stored results under an edited task file, or in a damaged folder: nothing is mixed in or lost."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import task_explore as te
from task_explore.cli import build_app
from task_explore.errors import DataError, UsageError
from task_explore.logs.recorded import read_episodes
from task_explore.runtime.journal import read_journal
from task_explore.runtime.options import Options
from task_explore.runtime.run_folder import open_run
from task_explore.runtime.saved import model_free_policy, read_saved, servable_model
from task_explore.task.changes import rebindings
from task_explore.task.task import parse_task

RELEASED = Path(__file__).parents[1] / "data/released"
CART = te.load_task(RELEASED / "cart.yaml")
OTHER_MEANING = [
    ("linear.x: force", "linear.x: -force"),
    ("linear.x: force", "linear.x: 2*force"),
    ("linear.x: force", "linear.y: force"),
    ("p: pose.pose.position.x", "p: pose.pose.position.x + 1"),
    ("v: twist.twist.linear.x", "v: world(twist.twist.linear).x"),
]
MAYBE_OTHER_MEANING = [
    ("topic: odom", "topic: /r2/odom"),
    ("robot:", "robot:\n  origin: [p]"),
    ("  command:", "  command:\n    constants: {header.frame_id: map}"),
]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


def edited(old, new, task=CART):
    assert old in task.source
    return parse_task(task.source.replace(old, new), "edited.yaml")


def resume(folder, task=CART):
    open_run(folder.partition("_")[0], task, Options(out=folder, resume=True)).close()


def start_from(prior, task):
    open_run("run", task, Options(world="world.yaml", prior=prior)).close()


def served(folder, task, redesign=False):
    return servable_model(read_saved(folder), folder, task, redesign)


def refused(folder, message, task=CART):
    def contents():
        return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(te.TaskExploreError, match=message):
        resume(folder, task)
    assert contents() == before


def keep_lines(path, *lines):
    whole = Path(path).read_text().splitlines(keepends=True)
    Path(path).write_text("".join(whole[line] for line in lines))


@pytest.mark.parametrize("edit", OTHER_MEANING)
def test_data_of_another_binding_are_not_resumed_served_or_taken_as_a_prior(edit):
    task = edited(*edit)
    refused("launch", "another robot binding.*or start a new run$", task)
    for use in (served, start_from, lambda prior, task: te.Learner(task, prior=prior)):
        with pytest.raises(DataError, match="another robot binding"):
            use("launch", task)


@pytest.mark.parametrize("edit", MAYBE_OTHER_MEANING)
def test_a_binding_that_may_mean_the_same_is_not_resumed_and_is_otherwise_noted(edit, caplog):
    task = edited(*edit)
    refused("launch", "another robot binding.*--prior", task)
    start_from("launch", task)
    assert served("launch", task).task is task
    assert caplog.text.count("holds only if the signals mean what they did") == 2


def test_swapped_topics_change_the_meaning_and_another_spelling_does_not():
    wheels = "\n  state: [{topic: %s, fields: {p: data}}, {topic: %s, fields: {v: data}}]"
    unbound = CART.source.partition("robot:")[0]
    first, second = (parse_task(f"{unbound}robot:{wheels % tuple(ends)}") for ends in ("ab", "ba"))
    assert [change.changes_meaning for change in rebindings(first, second)] == [True, True]
    for same in ("linear.x: force", "1*accel.linear.x: force + 0"):
        assert not rebindings(CART, edited("accel.linear.x: force", same))
    assert not rebindings(parse_task(unbound), CART)


@pytest.mark.parametrize("lines", [None, (), (0,), (0, 1, 2), (0, 1, 3, 4)])
def test_a_journal_that_lacks_episodes_never_replaces_the_model(lines):
    if lines is None:
        Path("run_lqr/episodes.jsonl").unlink()
    else:
        keep_lines("run_lqr/episodes.jsonl", *lines)
    refused("run_lqr", "from 4 episodes, and episodes.jsonl holds|not a episodes file")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("episodes.jsonl", '"reset_time": 0.0', '"reset_time": NaN'),
        ("episodes.jsonl", '"inputs": [[', '"inputs": [[0], ['),
        ("episodes.jsonl", '"states": [[1.0', '"states": [[1e300'),
        ("settings.json", '"seed": 0', '"seed": -1'),
    ],
)
def test_damage_to_a_stored_entry_is_named(file, old, new):
    Path("launch", file).write_text(Path("launch", file).read_text().replace(old, new))
    refused("launch", f"{file}: .*damaged")


def test_a_run_on_one_robot_is_not_resumed_on_another():
    first = Options(out="new", robot=True, namespace="/r1")
    with open_run("launch", CART, first):
        Path("new/bag").mkdir()
    open_run("launch", CART, replace(first, resume=True)).close()
    with pytest.raises(UsageError, match="has the namespace /r1"):
        open_run("launch", CART, replace(first, resume=True, namespace="/"))


def test_a_lost_prior_never_replaces_the_model():
    Path("run_parametric/prior.json").unlink()
    refused("run_parametric", "prior.json", te.load_task("cart_pd.yaml"))


def test_a_launch_gets_its_journal_back_from_the_bag():
    journal = Path("launch/episodes.jsonl")
    keep_lines(journal, 0, 1, 3)
    refused("launch", "differs from the bag")
    for damage in (lambda: keep_lines(journal, 0, 1), journal.unlink):
        damage()
        resume("launch")
        episodes = [episode for episode, _ in read_journal(journal)]
        np.testing.assert_equal(episodes, read_episodes(Path("launch/bag")))
    shutil.rmtree("launch/bag")
    refused("launch", "holds 0 of the run's 3 episodes")


@pytest.mark.parametrize("key", ["matrix", "covariance", "noise", "gram", "hessian_root", "reach"])
def test_an_absurd_number_in_a_model_is_named(key):
    file = Path("run_lqr/model.json")
    stored = json.loads(file.read_text())
    file.write_text(json.dumps(stored | {key: np.full_like(stored[key], 1e300).tolist()}))
    refused("run_lqr", f"damaged: {key} .* resuming rebuilds it")
    with pytest.raises(DataError, match=f"damaged: {key}"):
        served("run_lqr", CART)


def test_an_uninformative_model_is_never_served_wherever_it_is_moved():
    Path("steady.csv").write_text(
        "time,p,v,force\n" + "".join(f"{k / 20},{k / 20},1,0.1\n" for k in range(60))
    )
    fit = "fit cart.yaml steady.csv --prior fit_unexcited --out steady"
    CliRunner().invoke(build_app(), fit.split(), catch_exceptions=False)
    Path("steady/model.json").rename("alone.json")
    te.load_model("fit_too_short").save("saved_again.json")
    for name in ("alone.json", "saved_again.json", "fit_too_short", "fit_unexcited"):
        with pytest.raises(UsageError, match="is uninformative"):
            served(name, CART)


def test_a_policy_is_designed_again_for_an_edited_task(caplog):
    before = te.load_model("run_parametric")
    task = edited("0.01*force**2", "10*force**2", before.task)
    with pytest.raises(UsageError, match=r"another task \(cost changed\)"):
        served("run_parametric", task)
    model = served("run_parametric", task, redesign=True)
    assert "cost changed" in caplog.text
    assert model.expected_cost < replace(before, task=task).expected_cost / 10
    np.testing.assert_equal((model.matrix, model.reach), (before.matrix, before.reach))


@pytest.mark.parametrize(
    "line", ["goal: {g: 1}", "rate_limits: {force: 1}", "trim: {force: 1}", "serve: stationary"]
)
def test_any_key_that_shapes_the_policy_counts(line):
    with pytest.raises(UsageError, match=rf"\({line.partition(':')[0]} changed\)"):
        served("run_lqr", edited("power: 4", f"power: 4\n{line}"))


def test_an_edit_that_needs_a_new_fit_is_told_and_a_harmless_one_is_not(caplog):
    served("run_lqr", edited("power: 4", "power: 9  # more"))
    assert not caplog.text
    served("run_lqr", edited("power: 4", "power: 4\nknown_entries: {v: {p: 0}}"))
    assert "known_entries counts once" in caplog.text
    with pytest.raises(UsageError, match="states 2: fit it again"):
        served("run_lqr", edited("power: 4", "power: 4\ndelay: 2"))


def test_a_model_free_policy_is_refused_for_another_cost():
    text = read_saved("model_free/policy.json")
    assert model_free_policy(text, "it", CART, robot=False).task.source == CART.source
    with pytest.raises(UsageError, match="cost changed"):
        model_free_policy(text, "it", edited("0.01*force", "force"), robot=False)

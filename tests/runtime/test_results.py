import json
from pathlib import Path

import numpy as np
import pytest

import task_explore as te
from task_explore.errors import DataError, UsageError
from task_explore.runtime.history import Effort
from task_explore.runtime.journal import append_episode, read_journal
from task_explore.runtime.results import Results, Settings, read_settings, save_summary
from task_explore.task.task import parse_task

DRONE = te.load_task("drone")
SETTINGS = Settings(command="run", backend="analytic", task=DRONE.source)


def test_the_default_folder_is_new_and_inside_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/my_cart-7").mkdir(parents=True)
    with Results.create(None, "../my cart", SETTINGS) as first:
        with Results.create(None, "../my cart", SETTINGS) as second:
            assert (first.folder, second.folder) == (Path("runs/my_cart-8"), Path("runs/my_cart-9"))
        save_summary(first.folder, {"costs": np.array([1.0, np.inf])})
    assert sorted(path.name for path in Path("runs").iterdir()) == ["my_cart-7", "my_cart-8"]
    assert json.loads(Path("runs/my_cart-8/summary.json").read_text())["costs"] == [1.0, None]


def test_a_users_files_are_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="is a file"):
        Results.create(tmp_path / "notes.txt", "drone", SETTINGS)
    with Results.create(tmp_path, "drone", SETTINGS), pytest.raises(UsageError, match="in use"):
        Results.create(tmp_path, "drone", SETTINGS)
    (tmp_path / "settings.json").write_text("mine")
    with pytest.raises(UsageError, match="never overwritten"):
        Results.create(tmp_path, "drone", SETTINGS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]


def test_what_may_change_on_resuming(tmp_path):
    with Results.create(tmp_path, "drone", SETTINGS):
        save_summary(tmp_path, {})
    Results.resume(tmp_path, parse_task(DRONE.source + "\nlimits: {ax: [-1, 1]}"), "run").close()
    with pytest.raises(UsageError, match=r"\(dt changed\)"):
        Results.resume(tmp_path, parse_task(DRONE.source.replace("dt: 0.1", "dt: 0.2")), "run")
    with pytest.raises(UsageError, match="made by `run`, not `launch`"):
        Results.resume(tmp_path, DRONE, "launch")
    settings = tmp_path / "settings.json"
    settings.write_text(settings.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(DataError, match="upgrade"):
        read_settings(tmp_path)


def test_episodes_survive_a_torn_last_line(tmp_path):
    path, rng = tmp_path / "episodes.jsonl", np.random.default_rng(0)
    states = np.vstack([np.full(6, np.nan), rng.standard_normal(6)])
    episode, effort = te.Episode(states, rng.standard_normal((2, 3)), -states), Effort(1, 2, 3, 4)
    append_episode(path, DRONE, episode, effort)
    one = path.read_bytes()
    append_episode(path, DRONE, episode, effort)
    two = path.read_bytes()
    for size in [*range(len(one), len(two), 37), len(two) - 1]:
        path.write_bytes(two[:size])
        ((found, spent),) = read_journal(path)
        append_episode(path, DRONE, episode, effort)
        assert path.read_bytes() == two
    np.testing.assert_equal((found, spent), (episode, effort))

    path.write_bytes(one + b"{damaged\n" + two[len(one) :])
    with pytest.raises(DataError, match="line 3 is damaged"):
        list(read_journal(path))

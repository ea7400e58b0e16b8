"""The files that serving leaves beside a model."""

from task_explore.runtime import adapted
from task_explore.runtime.adapted import AdaptedFiles, read_changes


def test_an_adapted_model_is_for_one_model_on_one_robot(tmp_path):
    AdaptedFiles(tmp_path, "first", "/r1/task_explore").add(1.0, "heavier", '{"matrix": 2}')
    assert (
        '"matrix": 2' in AdaptedFiles(tmp_path / "model.json", "first", "/r1/task_explore").read()
    )
    assert not AdaptedFiles(tmp_path, "second", "/r1/task_explore").read()
    assert not AdaptedFiles(tmp_path, "first", "/task_explore").read()
    assert not (tmp_path / "model.json").exists()


def test_the_log_of_changes_is_bounded_and_outlives_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(adapted, "KEPT_CHANGES", 3)
    (tmp_path / "model.changes.json").write_text("{")
    files = AdaptedFiles(tmp_path, "first", "/task_explore")
    for second in range(5):
        files.add(second, "pushed", None)
    assert [change.time for change in read_changes(tmp_path)] == [2, 3, 4]

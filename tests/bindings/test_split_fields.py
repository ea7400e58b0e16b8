"""A topic whose joints come in separate messages, live and in a bag."""

import numpy as np
import pytest
from sensor_msgs.msg import JointState

from benchmarks._synthetic_logs import store, write_bag
from task_explore.bindings.codecs import state_bindings
from task_explore.bindings.findings import Heard, timing_findings
from task_explore.errors import DataError
from task_explore.logs.reading import read_log
from task_explore.logs.tally import Tally
from task_explore.runtime.state_source import LiveSource
from task_explore.task.task import parse_task

TASK = parse_task(
    "{dt: 0.02, horizon: 9, states: [a, b], inputs: [u], features: [a, b, u], power: 1, "
    "cost: a**2 + b**2 + u**2}"
)


def joint(time, name):
    """Its position is the time, with b's a thousand higher."""
    message = JointState(name=[name], position=[time + 1000.0 * (name == "b")])
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(round(time * 1e9), 10**9)
    return time, message


def rounds(names, first=0, last=40):
    return [joint(100 + 0.02 * step, name) for step in range(first, last) for name in names]


def ticks(messages, late=0.0):
    source, found = LiveSource(TASK), []
    for time, message in messages:
        assert not source.hear(0, message, time)
        found.append(source.tick(time) or source.tick(time + late))
    return [tick for tick in found if tick]


def test_live_steps_have_every_joint_from_the_same_round():
    states = [tick.state for tick in ticks(rounds(["a", "gripper", "b"])[2:])[2:]]
    assert len(states) > 35
    np.testing.assert_allclose(np.diff(states), 1000)


def test_a_joint_that_stops_makes_the_state_stale():
    assert "stale" in ticks(rounds("ab") + rounds("a", 40, 50), late=0.015)[-1].problem


def test_the_check_measures_the_rate_of_whole_samples_and_names_a_missing_joint():
    def findings(names):
        heard = Heard(*map(list, zip(*rounds(names), strict=True)))
        return list(timing_findings(TASK, *state_bindings(TASK), heard, "joint_states"))

    assert [each.level for each in findings("ab")] == ["ok", "ok"]
    assert findings("ab")[0].text.startswith("50.0 Hz")
    with pytest.raises(DataError, match=r"has position\[b\]"):
        findings("a")


def test_a_bag_with_joints_at_their_own_rates(tmp_path):
    def log(name, **rates):
        kind, found = store().types["sensor_msgs/msg/JointState"], []
        for key, rate in rates.items():
            for time, sent in (joint(100 + step / rate, key) for step in range(2 * rate)):
                values, topic = np.array(sent.position), "commands" if key == "u" else "states"
                message = kind(sent.header, sent.name, values, values[:0], values[:0])
                found.append((time, f"/joint_{topic}", message))
        path = write_bag(tmp_path / name, sorted(found, key=lambda record: record[0]))
        return read_log(TASK, path, Tally()).states

    states = log("whole", a=50, b=130, gripper=10, u=50)
    states = states[np.isfinite(states[:, 0])]
    assert len(states) == 100
    np.testing.assert_allclose(np.diff(states), 1000)
    with pytest.raises(DataError, match=r"no message on /joint_states has position\[b\]"):
        log("half", a=50, u=50)

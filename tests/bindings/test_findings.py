"""The ready task files, and what `check` concludes from given messages."""

import re
from pathlib import Path

import numpy as np
import pytest
from nav_msgs.msg import Odometry

from task_explore.bindings.codecs import command_bindings, state_bindings
from task_explore.bindings.findings import (
    Heard,
    state_findings,
    task_findings,
    timing_findings,
    twist_findings,
)
from task_explore.bindings.messages import message_class
from task_explore.task.task import load_task, parse_task

ROBOTS = Path(__file__).parents[2] / "examples/robots"
STANDARD = ("nav_msgs/", "geometry_msgs/")


def flight(frame, heading=1.5, speed=0.3, noise=0.002, rate=50, stamps=lambda time: time):
    """Along a circle at a fixed heading, with the twist in the `body` or the `world` frame."""
    rng, heard = np.random.default_rng(0), Heard([], [])
    for time in 100 + np.arange(5 * rate) / rate:
        place = speed * np.exp(1j * time)
        velocity = 1j * place * (np.exp(-1j * heading) if frame == "body" else 1)
        message = Odometry()
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(
            int(stamps(time) * 1e9), 10**9
        )
        pose, linear = message.pose.pose, message.twist.twist.linear
        pose.position.x, pose.position.y = rng.normal([place.real, place.imag], noise).tolist()
        pose.orientation.z, pose.orientation.w = np.sin(heading / 2), np.cos(heading / 2)
        linear.x, linear.y = velocity.real, velocity.imag
        heard.times.append(time)
        heard.messages.append(message)
    return heard


def said(findings):
    return "\n".join(" ".join(finding) for finding in findings)


@pytest.mark.parametrize("path", sorted(ROBOTS.glob("*.yaml")), ids=lambda path: path.stem)
def test_ready_files_lack_nothing_for_hardware(path):
    task = load_task(path)
    assert list(task_findings(task)) == []
    assert "never met hardware" in task.source
    for binding in (*state_bindings(task), *command_bindings(task)):
        if binding.type.startswith(STANDARD):
            binding.check(message_class(binding.type))


@pytest.mark.parametrize(
    ("name", "heard", "expected"),
    [
        ("mavros", flight("body"), "ok odom .* body frame"),
        ("mavros", flight("world"), r"problem odom .* world frame .* to `vx: twist"),
        ("crazyswarm2", flight("world"), "ok odom .* world frame"),
        ("crazyswarm2", flight("body"), r"problem odom .* to `vx: world\("),
        ("mavros", flight("world", heading=0.0), "warning odom .* cannot be told"),
        ("mavros", flight("body", speed=0.0, noise=0.02), "warning odom too little movement"),
    ],
)
def test_the_frame_of_the_twist(name, heard, expected):
    task = load_task(ROBOTS / f"{name}.yaml")
    assert re.search(expected, said(twist_findings(task, *state_bindings(task), heard, "odom")))


def test_a_reversed_twist_is_named_and_its_remedy_satisfies_the_check():
    heard = flight("world")
    for message in heard.messages:
        linear = message.twist.twist.linear
        linear.x, linear.y = -linear.x, -linear.y
    text = (ROBOTS / "crazyswarm2.yaml").read_text()
    for factor, expected in (
        ("", r"problem .* to `vx: -1 \* twist"),
        ("-1 * ", "ok .* world frame"),
    ):
        task = parse_task(text.replace(": twist.twist", f": {factor}twist.twist"), "mended")
        assert re.match(expected, said(twist_findings(task, *state_bindings(task), heard, "odom")))


def test_known_equations_catch_a_wrong_frame_and_nan_is_named():
    task = load_task(ROBOTS / "mavros.yaml")
    assert "problem" not in said(state_findings(task, [flight("body")]))
    assert "problem state known.px disagrees" in said(state_findings(task, [flight("world")]))
    assert "not finite: px, py" in said(state_findings(task, [flight("body", noise=np.nan)]))
    assert "outside its limits" in said(state_findings(task, [flight("body", speed=3.0)]))


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        (flight("body", rate=10), "problem odom 10.0 Hz.* raise dt to 0.1"),
        (flight("body", stamps=lambda time: time + 0.774), "warning odom stamps are 0.774 s ahead"),
        (flight("body", stamps=lambda time: time + 1e9), "--use-sim-time"),
        (flight("body", stamps=lambda time: 5), "problem odom the stamps do not advance"),
        (flight("body", stamps=lambda time: 0), "ok odom no time stamps"),
    ],
)
def test_rates_and_clocks(heard, expected):
    task = load_task(ROBOTS / "mavros.yaml")
    assert re.search(expected, said(timing_findings(task, *state_bindings(task), heard, "odom")))

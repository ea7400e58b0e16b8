"""Faults of sensors, wiring, timing and processes, against the stand-in robot as real processes.

The cases of a class share one graph. A busy machine delays everything, so they count commands.
"""

import json
import sys
import time

import numpy as np
import pytest
from geometry_msgs.msg import WrenchStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from task_explore.nodes.base import LISTEN
from task_explore.runtime.vectors import get_stamp
from tests.nodes.conftest import Lab
from tests.nodes.test_on_a_robot import TASK, after, is_safe


class Bench:
    """A graph on the stand-in, with all that they say to each other."""

    def __init__(self, lab, reset, episodes=1000):
        self.lab = lab
        (lab.folder / "task.yaml").write_text(TASK.read_text().replace("reset: none", reset))
        lab.stand_in()
        lab.watch()
        self.commands = lab.listen(WrenchStamped, "/puck/push")
        self.poses = lab.listen(Odometry, "/puck/pose", LISTEN)
        self.rows = lab.listen(JointState, "/task_explore/transition")
        self._faults = lab.node.create_publisher(String, "/puck/fault", 1)
        options = "--robot", "--grace", 5, "--episodes", episodes, "--out", "run"
        self.graph = lab.command("launch", "task.yaml", *options)
        lab.until(lambda: self._faults.get_subscription_count() and self.says("silent until"))
        self.place(0)
        lab.begin()

    def strike(self, fault):
        self._faults.publish(String(data=fault))

    def says(self, words):
        return words in self.lab.status.get("supervisor", {}).get("message", "")

    def count(self, key):
        return int(self.lab.status["supervisor"][key])

    def x(self, index=-1):
        return self.poses[index].pose.pose.position.x - 3

    def speed(self):
        twist = self.poses[-1].twist.twist.linear
        return np.hypot(twist.x, twist.y)

    def place(self, x):
        self.strike(f"place {x}")
        placed = time.time_ns()
        self.lab.until(lambda: len(after(self.poses, placed)) > 20 and abs(self.x() - x) < 0.3)

    def restart(self, x=0.0, phase="explore"):
        self.lab.call("stop")
        self.place(x)
        self.lab.begin()
        self.lab.until(lambda: self.lab.phase() == phase)

    def stops(self, words, since=None, within=0):
        """Only the safe command follows, from `within` commands after the pose `since`."""
        self.lab.until(lambda: self.lab.phase() == "stopped")
        assert self.says(words), self.lab.status["supervisor"]
        stamp = time.time_ns() if since is None else get_stamp(since())
        self.lab.until(lambda: len(after(self.commands, stamp)) > within + 2)
        assert all(map(is_safe, after(self.commands, stamp)[within:]))

    def first_repeat(self):
        last = len(self.poses) - 1
        return self.poses[next(i for i in range(last, 0, -1) if self.x(i) != self.x(last)) + 1]

    def learned(self):
        """x and the next x of each transition, once the last episode is out."""
        self.lab.until(lambda: self.rows[-1].position[2])
        table = np.array([row.position for row in self.rows])[:, [3, 9]]
        return table[np.isfinite(table).all(axis=1)].T


class TestDrivenResets:
    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, tmp_path_factory):
        with Lab(tmp_path_factory.mktemp("faults")) as lab:
            bench = Bench(lab, "reset: {mode: fallback, timeout: 5}")
            yield bench
            assert "Traceback" not in bench.graph.output

    def test_a_glitch_is_skipped(self, bench):
        lab = bench.lab
        lab.until(lambda: lab.phase() == "explore")
        episode = bench.count("episode")
        bench.strike("glitch")
        lab.until(lambda: bench.count("episode") > episode)
        assert lab.phase() != "stopped"
        assert max(map(bench.x, range(len(bench.poses)))) > 1.5
        assert np.abs(bench.learned()).max() < 0.5
        assert min(command.wrench.force.x for command in bench.commands) > -3

    def test_frozen_readings_stop_the_robot_and_are_not_learned_from(self, bench):
        bench.lab.until(lambda: bench.lab.phase() == "explore" and bench.speed() > 0.05)
        bench.strike("frozen")
        bench.stops("is frozen", bench.first_repeat, within=5)
        assert "is frozen" in bench.lab.call("start").message
        x, following = bench.learned()
        assert len(x) > 5 and (x != following).all()

    def test_one_frozen_field(self, bench):
        bench.restart(1.5, "reset")
        bench.lab.until(lambda: bench.speed() > 0.3)
        bench.strike("frozen x")
        bench.stops("'x' is frozen", bench.first_repeat, within=5)

    def test_a_lasting_jump_stops_the_robot_where_it_is(self, bench):
        bench.restart()
        bench.strike("leap")
        bench.stops("'x' jumped by +", lambda: next(p for p in bench.poses if is_far(p)), within=1)
        assert "outside its limits" in bench.lab.call("start").message

    def test_a_reversed_motor_is_given_up_before_the_limit(self, bench):
        bench.restart(0.05, "explore")
        bench.lab.call("pause")
        outside = bench.count("steps_outside_limits")
        bench.strike("reversed")
        bench.lab.until(lambda: bench.lab.phase() == "stopped")
        assert bench.count("steps_outside_limits") == outside
        bench.stops("reversed")

    def test_commands_that_a_mux_drops(self, bench):
        bench.lab.call("stop")
        bench.place(1.0)
        bench.strike("ignored")
        bench.lab.begin()
        bench.lab.until(lambda: bench.lab.phase() == "reset")
        bench.stops("the commands have no effect")

    def test_a_reset_that_times_out(self, bench):
        bench.restart(0.4, "reset")
        bench.strike("wind")
        bench.stops("did not bring the robot to rest")

    def test_a_robot_at_rest_on_encoders_under_stiction_is_no_fault(self, bench):
        bench.restart(0.08)
        bench.lab.call("pause")
        bench.strike("sticky")
        bench.lab.until(lambda: len({bench.x(-back) for back in range(1, 100)}) == 1)
        assert bench.lab.phase() == "paused"
        assert not is_safe(bench.commands[-1])

    def test_a_rate_that_falls(self, bench):
        bench.restart()
        bench.strike("slow")
        bench.stops("the rate of /puck/pose has fallen to")
        assert not bench.lab.call("start").success

    @pytest.mark.parametrize("name", ["recorder", "estimator"])
    def test_a_node_that_hangs_is_named(self, bench, name):
        lab, node = bench.lab, bench.graph.nodes()[name]
        bench.restart()
        node.suspend()
        try:
            lab.until(lambda: lab.phase() == "paused")
            assert bench.says(f"the {name} hangs")
            assert lab.call("start").message == f"the {name} hangs"
        finally:
            node.resume()
        lab.until(lambda: f"the {name} hangs" in bench.graph.output)

    def test_a_second_supervisor_refuses_the_command_topic(self, bench):
        lab, other = bench.lab, "/other/task_explore"
        lab.begin()
        words = ["-r", f"__ns:={other}", "-p", "task:=task.yaml", "-p", "robot:=true"]
        module = "task_explore.nodes.supervisor"
        second = lab.start(sys.executable, "-m", module, "--ros-args", *words, "-p", 'nodes:=" "')
        lab.until(lambda: "another supervisor, in /task_explore, has" in second.output)
        for service in ("start", "pause"):
            assert "another supervisor" in lab.call(service, other).message
        second.interrupt()
        assert second.finish() == 0


def is_far(pose):
    return pose.pose.pose.position.x > 9


class TestResetsByHand:
    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, tmp_path_factory):
        control = "control: {topic: /puck/mode, equals: {data: auto}, timeout: 2}"
        with Lab(tmp_path_factory.mktemp("by_hand")) as lab:
            yield Bench(lab, f"reset: manual\n  {control}")

    def test_the_fallback_brakes_before_the_robot_is_let_go(self, bench):
        lab = bench.lab
        lab.until(lambda: bench.says("braking"))
        lab.until(lambda: bench.says("put the robot at the start"))
        assert bench.speed() < 0.1
        lab.until(lambda: is_safe(bench.commands[-1]))

    def test_a_pilot_takes_over_and_only_start_drives_again(self, bench):
        lab = bench.lab
        bench.restart()
        rows = len(bench.rows)
        bench.strike("piloted")
        lab.until(lambda: bench.says("control was taken"))
        taken = time.time_ns()
        assert "we do not have control" in lab.call("start").message
        lab.until(lambda: len(after(bench.poses, taken)) > 10 and len(bench.rows) > rows)
        assert after(bench.commands, taken) == []
        assert np.isnan([row.position[3] for row in bench.rows[rows:]]).all()
        bench.strike("none")
        lab.until(lambda: len(after(bench.commands, taken)) > 5)
        assert all(map(is_safe, after(bench.commands, taken)))

    def test_steps_outside_the_limits_between_episodes_are_counted(self, bench):
        bench.place(2.5)
        bench.lab.until(lambda: bench.count("steps_outside_limits") >= 5)

    def test_release_is_silence_even_at_the_end(self, bench):
        lab = bench.lab
        bench.restart()
        assert lab.call("release").message == "released"
        released = time.time_ns()
        assert lab.call("stop").message == "released"
        lab.until(lambda: len(after(bench.poses, released)) > 10)
        bench.graph.interrupt()
        assert bench.graph.finish() == 130
        lab.idle(0.1)
        assert after(bench.commands, released) == []
        summary = json.loads((lab.folder / "run/summary.json").read_text())
        assert summary["steps_outside_limits"] == bench.count("steps_outside_limits")

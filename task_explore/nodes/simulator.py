"""The simulator node: a plant that speaks a robot's messages, through the task's `robot` block."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import UInt32

from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.hardware import safe_input
from task_explore.nodes.base import LISTEN, LONGEST_WAIT, SEND, GraphNode, latched, run
from task_explore.nodes.link import LOCKSTEP_DEPTH
from task_explore.nodes.message_types import simulated_type
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.runtime import topics
from task_explore.runtime.processes import CLOCK_PRIORITY
from task_explore.runtime.results import SETTINGS, read_settings
from task_explore.task.task import load_task

COMMAND_TIMEOUT = 0.5  # s, unless the task gives one


class Simulator(GraphNode):
    """In lock-step it takes one step for each command. In real time it stands until the first."""

    parameters = (
        "task",
        "out",
        "world",
        "backend",
        "seed",
        "real_time",
        "window",
        "noise_free",
        "priority",
    )

    def __init__(self) -> None:
        super().__init__("simulator")
        options = self.options
        self._task = task = load_task(options.task)
        folder = Path(options.out)
        stored = read_settings(folder) if options.out and (folder / SETTINGS).is_file() else None
        if stored and stored.world:
            world = parse_world(task, stored.world, stored.world_origin or "world")
        else:
            world = load_world(task, options.world or None, options.backend or None)
        world = world.without_noise() if options.noise_free else world
        self._plant = make_plant(task, world, max(options.seed, 0), options.window)
        self._x, self._u = self._plant.reset(), safe_input(task).copy()
        self._steps = 0
        qos = latched(LOCKSTEP_DEPTH) if options.lockstep else None

        self._outlets = []
        for binding in state_bindings(task):
            kind = simulated_type(binding)
            publisher = self.create_publisher(kind, self.robot_topic(binding.topic), qos or SEND)
            self._outlets.append((binding, publisher, kind()))
        self._commands = command_bindings(task)
        self._heard: dict[Binding, float] = {}
        for binding in self._commands:
            kind, topic = simulated_type(binding), self.robot_topic(binding.topic)
            self.create_subscription(kind, topic, partial(self._on_command, binding), qos or LISTEN)
        self._clock_out = self.create_publisher(Clock, self.robot_topic("/clock"), SEND)
        self._unrounded = self.publisher(topics.UNROUNDED)
        self._teleported = self.publisher(topics.TELEPORTED)
        self.subscribe(topics.TELEPORT, self._on_teleport)
        self.prioritise(CLOCK_PRIORITY)
        self._began = time.monotonic()
        self._epoch = 0 if options.lockstep else self.get_clock().now().nanoseconds
        self._publish()
        self.report("simulating", backend=world.backend)

    def _on_command(self, binding: Binding, message: Any) -> None:
        values = np.array(binding.read(message))
        # A safe command may blank fields, as PX4's does.
        blank = safe_input(self._task)[binding.indices]
        self._u[binding.indices] = np.where(np.isfinite(values), values, blank)
        self._heard[binding] = time.monotonic()
        if self.options.lockstep and len(self._heard) == len(self._commands):
            self._heard.clear()
            self._x = self._plant.step(self._u)
            self._publish()

    def _on_teleport(self, episode: Any) -> None:
        self._x = self._plant.reset(episode.data)
        if self.options.lockstep:
            self._publish()
        else:
            self._teleported.publish(UInt32(data=episode.data))

    def poll(self) -> float:
        if self.options.lockstep:
            return LONGEST_WAIT
        now = time.monotonic()
        if now >= self._began + self._steps * self._task.dt:
            for binding, heard in self._heard.items():
                if now - heard > (binding.timeout or max(COMMAND_TIMEOUT, 3 * self._task.dt)):
                    self._u[binding.indices] = safe_input(self._task)[binding.indices]
            if self._heard:
                self._x = self._plant.step(self._u)
            self._publish()
        return self._began + self._steps * self._task.dt - time.monotonic()

    def _publish(self) -> None:
        stamp = self._epoch + round(self._steps * self._task.dt * 1e9)
        self._steps += 1
        # A lost message is left out; in lock-step that would stop the run, so it is all NaN.
        if self.options.lockstep or not all(map(math.isnan, self._x)):
            for binding, publisher, message in self._outlets:
                publisher.publish(binding.write(message, self._x, stamp))
        if not self.options.lockstep:
            return
        self._unrounded.publish(JointState(position=self._x.tolist()))
        if self._clock_out.get_subscription_count():
            clock = Clock()
            clock.clock.sec, clock.clock.nanosec = divmod(stamp, 10**9)
            self._clock_out.publish(clock)

    def close(self) -> None:
        self._plant.close()


def main() -> None:
    run(Simulator)


if __name__ == "__main__":
    main()

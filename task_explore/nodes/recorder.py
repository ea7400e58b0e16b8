"""The recorder: every topic of a run into `out/bag`, and word of each episode that is safe."""

import time
from functools import partial
from pathlib import Path

from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import UInt32

from task_explore.bindings.messages import message_class
from task_explore.bindings.transitions import EpisodeCollector
from task_explore.errors import UsageError
from task_explore.files import BAG, PRIOR, SETTINGS
from task_explore.logs.recorded import read_episodes
from task_explore.logs.recording import Recording
from task_explore.nodes.base import LONGEST_WAIT, GraphNode, latched, run
from task_explore.nodes.link import discover_type
from task_explore.nodes.message_types import Endpoint, endpoints, is_command
from task_explore.runtime.results import read_settings
from task_explore.runtime.topics import RECORDED, RECORDED_TOPICS, TRANSITION
from task_explore.task.task import load_task

SYNC_PERIOD = 1.0  # s; the most that a crash loses of an unfinished episode
_BACKLOG = 1000  # messages a topic, so that a slow disk drops none
_LISTEN = QoSProfile(depth=_BACKLOG, reliability=ReliabilityPolicy.BEST_EFFORT)


class Recorder(GraphNode):
    """Publishes on `recorded` how many episodes are on the disk, earlier runs' included."""

    parameters = ("task", "out", "robot", "real_time")

    def __init__(self) -> None:
        super().__init__("recorder")
        if not self.options.out:
            raise UsageError("the recorder needs the parameter `out`, the folder for the bag")
        task, out = load_task(self.options.task), Path(self.options.out)
        settings = read_settings(out).model_dump() if (out / SETTINGS).exists() else {}
        settings["prior"] = (out / PRIOR).read_text("utf-8") if (out / PRIOR).exists() else None
        # Under the names that are really used, so that a replayed simulation stays a simulation.
        self._unheard = endpoints(task, simulated=not self.options.robot)
        self._names = {
            each.topic: self.resolve_topic_name(self.robot_topic(each.topic))
            for each in self._unheard
        }
        self._recording = Recording(out / BAG, task, settings, self._names)
        self._episodes = len(read_episodes(out / BAG))
        self._collector = EpisodeCollector()
        self._messages = 0
        self._next_sync = 0.0

        for topic in RECORDED_TOPICS:
            name = self.resolve_topic_name(topic.name)
            self._recording.add_topic(name, topic.type, latched=True)
            store = self._on_transition if topic == TRANSITION else self._store
            qos = latched(max(topic.depth, _BACKLOG))
            self.subscribe(topic, partial(store, name), qos, raw=True)
        self._listen_to_robot()

        self._recorded = self.publisher(RECORDED)
        self._recorded.publish(UInt32(data=self._episodes))
        self.report("recording")

    def poll(self) -> float:
        if self._unheard:
            self._listen_to_robot()
        if time.monotonic() > self._next_sync:
            self._sync()
        return LONGEST_WAIT

    def close(self) -> None:
        with self._recording:
            # The other nodes' last messages, such as the final model, may still be queued.
            deadline, seen = time.monotonic() + SYNC_PERIOD, -1
            while self._recording.sound and seen < self._messages and time.monotonic() < deadline:
                seen = self._messages
                self.executor.spin_once(timeout_sec=0.05)

    def _listen_to_robot(self) -> None:
        self._unheard = [each for each in self._unheard if not self._subscribed(each)]

    def _subscribed(self, endpoint: Endpoint) -> bool:
        kind, name = discover_type(self, endpoint), self._names[endpoint.topic]
        if kind is None:
            return False
        self._recording.add_topic(name, kind)
        qos = latched(_BACKLOG) if self.options.lockstep and is_command(endpoint) else _LISTEN
        topic, store = self.robot_topic(endpoint.topic), partial(self._store, name)
        self.create_subscription(message_class(kind), topic, store, qos, raw=True)
        return True

    def _store(self, topic: str, data: bytes) -> None:
        self._recording.write(topic, data)
        self._messages += 1

    def _on_transition(self, topic: str, data: bytes) -> None:
        self._store(topic, data)
        finished = self._collector.add(deserialize_message(data, JointState))
        if finished and finished[0] == self._episodes:
            self._sync()
            self._episodes += 1
            self._recorded.publish(UInt32(data=self._episodes))

    def _sync(self) -> None:
        self._recording.sync()
        self._next_sync = time.monotonic() + SYNC_PERIOD


def main() -> None:
    run(Recorder)


if __name__ == "__main__":
    main()

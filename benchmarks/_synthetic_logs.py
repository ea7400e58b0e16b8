"""Logs of a differential-drive robot whose truth is known, for the benchmark and the tests."""

import struct
from collections.abc import Iterable, Iterator
from functools import cache
from heapq import merge
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from scipy.signal import lfilter

GAINS = np.array([0.95, 0.85])  # of v and omega
TIME_CONSTANTS = np.array([0.2, 0.15])  # s
ODOMETRY, TWIST = "nav_msgs/msg/Odometry", "geometry_msgs/msg/Twist"
EPOCH = 1_700_000_000  # s

# For each layout, the `log` block with which diff_drive reads it.
LAYOUTS = {
    "plotjuggler": "{}",
    "topics": "{}",
    "names and values": "{}",
    "px4": "{columns: {v: odom.v, omega: odom.omega, v_cmd: 'cmd.u[0]', omega_cmd: 'cmd.u[1]'}}",
    "ardupilot": "{columns: {v: ODOM.V, omega: ODOM.Omega, v_cmd: CMD.V, omega_cmd: CMD.Omega}}",
    "motive": """{columns: {x: Base.Position.X, y: Base.Position.Y, yaw: Base.Rotation.Z},
        rates: {vx: x, vy: y, omega: yaw}, signals: {v: vx*cos(yaw) + vy*sin(yaw)}}""",
}

Record = tuple[float, str, Any]  # when it was recorded, its topic, the message


class Drive(NamedTuple):
    times: np.ndarray  # (n,)
    states: np.ndarray  # (n, 5): x, y, yaw (wrapped), v, omega
    commands: np.ndarray  # (n, 2), as in force from each time on


def commands(count: int, hold: int, seed: int = 0) -> np.ndarray:
    """Random steps, `hold` samples long."""
    levels = np.random.default_rng(seed).uniform(-1, 1, (count // hold + 1, 2)) * [0.2, 1.5]
    return levels.repeat(hold, axis=0)[:count]


def drive(
    sent: np.ndarray,
    period: float = 0.05,
    delay: int = 2,
    noise: float = 1.0,
    acting: np.ndarray | None = None,
    seed: int = 0,
) -> Drive:
    """The response to `sent`, or to what the robot made of it, `delay` samples later."""
    acting = np.vstack([np.zeros((delay, 2)), sent if acting is None else acting])[: len(sent)]
    poles = np.exp(-period / TIME_CONSTANTS)
    pushes = np.random.default_rng([seed, 1]).normal(size=sent.shape) * [0.001, 0.007] * noise
    pushes = pushes * np.sqrt(period / 0.05) + (1 - poles) * GAINS * acting
    v, omega = (
        lfilter([0, 1], [1, -pole], push) for pole, push in zip(poles, pushes.T, strict=True)
    )
    yaw = lfilter([0, period], [1, -1], omega)
    x, y = lfilter([0, period], [1, -1], [v * np.cos(yaw), v * np.sin(yaw)])
    states = np.column_stack([x, y, np.angle(np.exp(1j * yaw)), v, omega])
    return Drive(period * np.arange(len(sent)), states, sent)


def write_csv(path: Path, run: Drive) -> Path:
    header = "t,x,y,yaw,v,omega,v_cmd,omega_cmd"
    np.savetxt(path, np.column_stack(run), "%.9g", ",", header=header, comments="")
    return path


@cache
def store(ros1: bool = False) -> Any:
    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)


def records(
    run: Drive,
    stamps: np.ndarray | None = None,
    sent: Iterable[int] | None = None,
    latency: np.ndarray | float = 0.0,
    ros1: bool = False,
) -> Iterator[Record]:
    """Odometry for every row, and a Twist for the rows in `sent`, in the order of arrival."""
    kinds = {name.rpartition("/")[2]: kind for name, kind in store(ros1).types.items()}

    def twist(v: float, omega: float) -> Any:
        return kinds["Twist"](kinds["Vector3"](v, 0.0, 0.0), kinds["Vector3"](0.0, 0.0, omega))

    def odometry() -> Iterator[Record]:
        arrivals, zeros = run.times + latency, np.zeros(36)
        for row in np.argsort(arrivals, kind="stable"):
            x, y, yaw, v, omega = run.states[row]
            stamp = divmod(_nanoseconds((run.times if stamps is None else stamps)[row]), 10**9)
            time = store(ros1).types["builtin_interfaces/msg/Time"](*stamp)
            header = store(ros1).types["std_msgs/msg/Header"](*[0] * ros1, time, "odom")
            turn = kinds["Quaternion"](0.0, 0.0, np.sin(yaw / 2), np.cos(yaw / 2))
            pose = kinds["PoseWithCovariance"](
                kinds["Pose"](kinds["Point"](x, y, 0.0), turn), zeros
            )
            speed = kinds["TwistWithCovariance"](twist(v, omega), zeros)
            yield arrivals[row], "/odom", kinds["Odometry"](header, "base_link", pose, speed)

    rows = range(len(run.times)) if sent is None else sent
    twists = ((run.times[row], "/cmd_vel", twist(*run.commands[row])) for row in rows)
    return merge(odometry(), twists, key=lambda record: record[0])


def write_bag(
    path: Path,
    messages: Iterable[Record],
    storage: str = "mcap",
    compression: str | None = None,
    types: Any = None,
) -> Path:
    """`storage` is mcap, sqlite3 or ros1; `compression` is file, message or storage."""
    ros1 = storage == "ros1"
    types, connections = types or store(ros1), {}
    writer: Any
    if ros1:
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat.LZ4)
    else:
        writer = rosbag2.Writer(
            path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()]
        )
        if compression:
            mode = rosbag2.CompressionMode[compression.upper()]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    encode = types.serialize_ros1 if ros1 else types.serialize_cdr
    with writer:
        for time, topic, message in messages:
            kind, data = message if isinstance(message, tuple) else (message.__msgtype__, None)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=types)
            writer.write(connections[topic], _nanoseconds(time), data or encode(message, kind))
    return path


def write_ulog(path: Path, topics: dict[str, dict[str, np.ndarray]], times: np.ndarray) -> Path:
    """Topics of single-precision fields, sampled together. `name#1` is a second instance."""

    def message(kind: str, body: bytes) -> bytes:
        return struct.pack("<Hc", len(body), kind.encode()) + body

    head, subscriptions, tables = b"ULog\x01\x12\x35\x01" + bytes(8), b"", []
    for number, (topic, fields) in enumerate(topics.items()):
        name, _, instance = topic.partition("#")
        sizes = {key: f"[{each.shape[1]}]" if each.ndim > 1 else "" for key, each in fields.items()}
        layout = "".join(f"float{size} {key};" for key, size in sizes.items())
        head += message("F", f"{name}:uint64_t timestamp;{layout}".encode())
        subscriptions += message(
            "A", struct.pack("<BH", int(instance or 0), number) + name.encode()
        )
        values = np.column_stack([*fields.values()])
        prefix = struct.pack("<HcH", 10 + 4 * values.shape[1], b"D", number)
        tables.append(_packed(prefix, times, values))
    path.write_bytes(head + subscriptions + np.hstack(tables).tobytes())
    return path


def write_dataflash(
    path: Path, topics: dict[str, dict[str, np.ndarray]], times: np.ndarray
) -> Path:
    """The same for ArduPilot, with plain fields."""

    def definition(kind: int, size: int, *texts: str) -> bytes:
        return b"\xa3\x95\x80" + struct.pack("<BB4s16s64s", kind, size, *map(str.encode, texts))

    head, tables = definition(128, 89, "FMT", "BBnNZ", "Type,Length,Name,Format,Columns"), []
    for kind, (name, fields) in enumerate(topics.items(), 1):
        columns = ",".join(["TimeUS", *fields])
        head += definition(kind, 11 + 4 * len(fields), name, "Q" + "f" * len(fields), columns)
        tables.append(
            _packed(b"\xa3\x95" + bytes([kind]), times, np.column_stack([*fields.values()]))
        )
    path.write_bytes(head + np.hstack(tables).tobytes())
    return path


def _packed(prefix: bytes, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A row of bytes for each message, stamped in microseconds from a boot 20 s earlier."""
    parts = np.round(1e6 * (20 + times[:, None])).astype("<u8"), values.astype("<f4", order="C")
    prefixes = np.tile(np.frombuffer(prefix, np.uint8), (len(times), 1))
    return np.hstack([prefixes, *(part.view(np.uint8) for part in parts)])


def write_layout(folder: Path, layout: str, run: Drive) -> Path:
    """Speed and yaw rate with their commands, as one of `LAYOUTS`. Motive has the yaw instead."""
    folder.mkdir()
    times, (v, omega), (v_cmd, omega_cmd) = run.times, run.states.T[3:], run.commands.T
    dated, count = EPOCH + times, np.arange(len(times))

    def table(name: str, header: str, row: str, *columns: np.ndarray) -> Path:
        np.savetxt(folder / name, np.column_stack(columns), row, header=header, comments="")
        return folder / name

    twist = "twist/twist/linear/x", "twist/twist/angular/z"
    if layout == "plotjuggler":
        header = "__time,/cmd_vel/linear/x,/cmd_vel/angular/z,/odom/header/seq,/odom/header/stamp,"
        header += ",".join(f"/odom/{field}" for field in twist)
        rows = "%.6f,%.6f,%.6f,,,,\n%.6f,,,%d,%.6f,%.6f,%.6f"
        return table(
            "log.csv", header, rows, dated, v_cmd, omega_cmd, dated + 0.002, count, dated, v, omega
        )
    if layout == "names and values":
        rows = "\n".join(f"%.3f,{name},%.6f" for name in ("v_cmd", "omega_cmd", "v", "omega"))
        columns = (each for values in (v_cmd, omega_cmd, v, omega) for each in (times, values))
        return table("log.csv", "Timestamp,Name,Value", rows, *columns)
    if layout == "px4":
        speeds = {"odom": {"v": v, "omega": omega}, "odom#1": {"v": -v, "omega": v}}
        return write_ulog(folder / "log.ulg", speeds | {"cmd": {"u": run.commands}}, times)
    if layout == "ardupilot":
        topics = {"ODOM": {"V": v, "Omega": omega}, "CMD": {"V": v_cmd, "Omega": omega_cmd}}
        return write_dataflash(folder / "log.BIN", topics, times)
    if layout == "topics":
        header = "%time,field.header.seq," + ",".join(f"field.{f.replace('/', '.')}" for f in twist)
        table("odom.csv", header, "%.0f,%d,%.6f,%.6f", 1e9 * dated, count, v, omega)
        table(
            "cmd_vel.csv",
            "%time,field.linear.x,field.angular.z",
            "%.0f,%.6f,%.6f",
            1e9 * dated,
            v_cmd,
            omega_cmd,
        )
        return folder
    above = {"Type": "Rigid Body", "Name": "Base", "ID": "7A"}
    header = "Format Version,1.23,Take Notes,,Rotation Type,XYZ,Length Units,Millimeters\n\n"
    header += "".join(f",{key},{','.join([cell] * 3)}\n" for key, cell in above.items())
    header += ",,Rotation,Position,Position\nFrame,Time (Seconds),Z,X,Y"
    pose = np.degrees(run.states[:, 2]), 1e3 * run.states[:, :2]
    table("take.csv", header, "%d,%.6f,%.6f,%.3f,%.3f", count, times, *pose)
    table("sent.csv", "time_ms,v_cmd,omega_cmd", "%.0f,%.6f,%.6f", 1e3 * times, v_cmd, omega_cmd)
    return folder


def _nanoseconds(time: float) -> int:
    return EPOCH * 10**9 + round(time * 1e9)

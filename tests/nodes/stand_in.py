"""A robot written with plain rclpy, sharing no code with the package: a puck on an air table.

It is mounted at an angle and reports its twist in the body frame. It drops a command after 0.3 s.
`/puck/fault` takes one of `FAULTS`, or `none`; or `place X`, which mends it and puts it down X m
from where it began. `/puck/mode` says `manual` under the fault `piloted`, and else `auto`.
Usage: python stand_in.py RATE_HZ. It notes in `commands.txt`, for each command, the time, the
seconds since the last good state, and the force along y.
"""

import math
import random
import sys
import time

import rclpy
from geometry_msgs.msg import WrenchStamped
from nav_msgs.msg import Odometry
from rclpy.duration import Duration
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from std_msgs.msg import String

MASS, DRAG, YAW, COMMAND_TIMEOUT = 0.8, 0.5, 0.6, 0.3
FAULTS = {
    "silent": "no state is sent",
    "nan": "a speed is NaN",
    "jump": "the stamps are a minute ahead",
    "slow": "the state comes at 3 Hz",
    "frozen": "the last values come again, with fresh stamps",
    "frozen x": "the same, for x alone",
    "glitch": "x is 1.8 m off, for a tenth of a second",
    "leap": "x is 8 m off",
    "reversed": "the motor is wired backwards",
    "ignored": "a mux drops the commands",
    "piloted": "the same, and the mode says so",
    "wind": "0.7 N push it along x",
    "sticky": "stiction of 0.5 N holds it, and an encoder of 1 mm reads it",
}


class Puck(Node):
    def __init__(self, rate, notes):
        super().__init__("puck")
        self.position, self.velocity, self.force = 3 + 1j, 0j, 0j
        self.commanded = self.moved = self.reported = time.monotonic()
        self.fault, self.random = "none", random.Random(0)
        self.notes = notes
        self.odometry = self.create_publisher(Odometry, "/puck/pose", qos_profile_sensor_data)
        self.create_subscription(WrenchStamped, "/puck/push", self.push, 10)
        self.create_subscription(String, "/puck/fault", self.strike, 1)
        self.mode = self.create_publisher(String, "/puck/mode", 1)
        self.struck, self.shown = 0.0, (self.position, self.velocity)
        self.create_timer(1 / rate, self.report)

    def strike(self, message):
        self.fault, self.struck = message.data, time.monotonic()
        if self.fault.startswith("place"):
            self.position, self.velocity = 3 + 1j + float(self.fault.split()[1]), 0j
            self.fault = "none"
        assert self.fault in (*FAULTS, "none")

    def move(self):
        now = time.monotonic()
        elapsed, self.moved = now - self.moved, now
        if now - self.commanded > COMMAND_TIMEOUT:
            self.force = 0j
        gust = complex(self.random.gauss(0, 0.01), self.random.gauss(0, 0.01)) * math.sqrt(elapsed)
        force = self.force * {"reversed": -1, "ignored": 0, "piloted": 0}.get(self.fault, 1)
        force += 0.7 * (self.fault == "wind")
        if self.fault == "sticky" and abs(force) < 0.5 and abs(self.velocity) < 0.1:
            self.velocity = 0j
            return
        change = elapsed * (force / MASS - DRAG * self.velocity) + gust
        self.position += elapsed * (self.velocity + change / 2)
        self.velocity += change

    def push(self, message):
        latency = time.monotonic() - self.reported
        print(time.monotonic(), latency, message.wrench.force.y, file=self.notes)
        self.move()
        self.force = complex(message.wrench.force.x, message.wrench.force.y)
        self.commanded = time.monotonic()

    def measure(self):
        position, velocity = self.position, self.velocity
        if self.fault == "frozen":
            position, velocity = self.shown
        elif self.fault == "frozen x":
            position = complex(self.shown[0].real, position.imag)
        elif self.fault == "sticky":
            position = complex(round(position.real, 3), round(position.imag, 3))
        self.shown = position, velocity
        glitch = self.fault == "glitch" and time.monotonic() < self.struck + 0.1
        return position + 1.8 * glitch + 8 * (self.fault == "leap"), velocity

    def report(self):
        self.move()
        self.mode.publish(String(data="manual" if self.fault == "piloted" else "auto"))
        if self.fault == "slow":
            if time.monotonic() < self.struck:
                return
            self.struck += 1 / 3
        position, velocity = self.measure()
        message = Odometry(child_frame_id="puck")
        shift = Duration(seconds=60 if self.fault == "jump" else 0)
        message.header.stamp = (self.get_clock().now() + shift).to_msg()
        message.header.frame_id = "table"
        pose, twist = message.pose.pose, message.twist.twist
        pose.position.x, pose.position.y = position.real, position.imag
        pose.orientation.z, pose.orientation.w = math.sin(YAW / 2), math.cos(YAW / 2)
        body = velocity * complex(math.cos(YAW), -math.sin(YAW))
        twist.linear.x, twist.linear.y = body.real, math.nan if self.fault == "nan" else body.imag
        if self.fault == "none":
            self.reported = time.monotonic()
        if self.fault != "silent":
            self.odometry.publish(message)


if __name__ == "__main__":
    rclpy.init()
    try:
        with open("commands.txt", "w", buffering=1) as notes:
            rclpy.spin(Puck(float(sys.argv[1]), notes))
    except (KeyboardInterrupt, ExternalShutdownException):
        sys.exit(0)

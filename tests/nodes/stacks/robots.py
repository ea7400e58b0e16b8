"""Stand-ins for the stacks in examples/robots: each keeps to its stack's topics, frames and rules.

They share no code with the package. Usage: python robots.py NAME, with interfaces.py's folder on
PYTHONPATH. `pilot` takes `drive` (a person takes over and moves the robot), `hold` (they keep it
still) and `grant` (they hand it over). `truth` tells what really happens, as JSON.
"""

import cmath
import json
import math
import sys
import time
from collections import deque

import numpy as np
import rclpy
from ackermann_msgs.msg import AckermannDrive, AckermannDriveStamped
from crazyflie_interfaces.msg import Position
from crazyflie_interfaces.srv import Land, NotifySetpointsStop
from geometry_msgs.msg import Twist, TwistStamped
from mavros_msgs.msg import PositionTarget, State
from nav_msgs.msg import Odometry
from px4_msgs.msg import (
    OffboardControlMode,
    TrajectorySetpoint,
    VehicleControlMode,
    VehicleOdometry,
)
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import Joy
from std_msgs.msg import String

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
SENSOR = qos_profile_sensor_data
UNSET = np.full(3, np.nan)


def xyz(vector):
    return np.array([vector.x, vector.y, vector.z])


def swapped(vector):
    """East-north-up to north-east-down, or back."""
    return np.array([vector[1], vector[0], -vector[2]], dtype=np.float32)


class Robot(Node):
    """A pose and a velocity, east-north-up."""

    period = 0.02

    def __init__(self, position, yaw=0.6):
        super().__init__("robot")
        self.position, self.velocity, self.yaw = np.array(position, float), np.zeros(3), yaw
        self.pilot, self.random = "hold", np.random.default_rng(0)
        self.facts = {"commands": 0}
        self.moved = time.monotonic()
        self.truth = self.create_publisher(String, "truth", 10)
        self.create_subscription(String, "pilot", lambda m: setattr(self, "pilot", m.data), LATCHED)
        self.create_timer(self.period, self.step)

    def listen(self, kind, topic, callback, qos=10):
        def hear(message):
            self.advance()
            self.facts["commands"] += 1
            callback(message)

        self.create_subscription(kind, topic, hear, qos)

    def advance(self):
        while (dt := min(time.monotonic() - self.moved, 0.005)) > 0.001:
            self.moved += dt
            self.move(dt)
            self.position += dt * self.velocity

    def step(self):
        self.advance()
        self.report()
        facts = self.facts | {"position": [*self.position], "velocity": [*self.velocity]}
        facts |= {"yaw": self.yaw, "pilot": self.pilot, "time": self.moved}
        self.truth.publish(String(data=json.dumps(facts)))

    def odometry(self, frame, position, yaw, linear, turn=0.0):
        message = Odometry()
        message.header.stamp, message.header.frame_id = self.get_clock().now().to_msg(), frame
        pose, twist = message.pose.pose, message.twist.twist
        pose.position.x, pose.position.y, pose.position.z = map(float, position)
        pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
        twist.linear.x, twist.linear.y, twist.linear.z = map(float, linear)
        twist.angular.z = float(turn)
        return message

    def gust(self, dt):
        return self.random.normal(0, 0.01, 3) * math.sqrt(dt)


class Multicopter(Robot):
    """PX4's position controller follows the latest set point, whoever sent it. NaN is unset."""

    def __init__(self):
        super().__init__([5, -2, 3])
        self.offboard, self.heartbeat = False, -math.inf
        self.setpoint, self.acceleration = (UNSET, np.zeros(3), UNSET), np.zeros(3)
        self.facts |= {"offboard": False, "fights": 0}

    def move(self, dt):
        position, velocity, acceleration = self.setpoint
        velocity = np.where(np.isnan(position), velocity, position - self.position)
        wanted = np.nan_to_num(4 * (velocity - self.velocity)) + np.nan_to_num(acceleration)
        self.acceleration += dt * (wanted - self.acceleration) / 0.04
        self.velocity += dt * self.acceleration + self.gust(dt)

    def switch_mode(self):
        """Offboard needs a heartbeat within COM_OF_LOSS_T. True if the mode changes."""
        before = self.offboard
        self.offboard = self.pilot == "grant" and self.moved - self.heartbeat < 1.0
        self.facts["offboard"] = self.offboard
        if not self.offboard:
            self.setpoint = UNSET, np.array([0.4, 0.2, 0.1]) * (self.pilot == "drive"), UNSET
        return self.offboard != before


class Px4(Multicopter):
    """Over uXRCE-DDS, set points get through in every mode."""

    def __init__(self):
        super().__init__()
        self.state = self.create_publisher(VehicleOdometry, "fmu/out/vehicle_odometry", SENSOR)
        self.mode = self.create_publisher(
            VehicleControlMode, "fmu/out/vehicle_control_mode", SENSOR
        )
        self.listen(TrajectorySetpoint, "fmu/in/trajectory_setpoint", self.follow, SENSOR)
        self.listen(OffboardControlMode, "fmu/in/offboard_control_mode", self.beat, SENSOR)
        self.create_timer(0.5, self.report_mode)

    def follow(self, message):
        self.facts["fights"] += not self.offboard
        parts = message.position, message.velocity, message.acceleration
        self.setpoint = tuple(map(swapped, parts))

    def beat(self, message):
        if message.velocity or message.acceleration:
            self.heartbeat = self.moved - (time.time() - message.timestamp / 1e6)

    def report(self):
        if self.switch_mode():
            self.report_mode()
        position, velocity = swapped(self.position), swapped(self.velocity)
        stamp = time.time_ns() // 1000
        self.state.publish(VehicleOdometry(timestamp=stamp, position=position, velocity=velocity))

    def report_mode(self):
        self.mode.publish(
            VehicleControlMode(flag_armed=True, flag_control_offboard_enabled=self.offboard)
        )


class Mavros(Multicopter):
    """Set points are the heartbeat too, and count only in Offboard. The mode comes at 1 Hz."""

    def __init__(self):
        super().__init__()
        self.state = self.create_publisher(Odometry, "mavros/local_position/odom", SENSOR)
        mode = self.create_publisher(State, "mavros/state", LATCHED)
        self.listen(PositionTarget, "mavros/setpoint_raw/local", self.follow, SENSOR)
        names = {True: "OFFBOARD", False: "POSCTL"}
        self.create_timer(1, lambda: mode.publish(State(armed=True, mode=names[self.offboard])))

    def follow(self, message):
        ignored = np.array([message.type_mask >> bit & 1 for bit in range(9)]).reshape(3, 3)
        if message.coordinate_frame != 1 or message.type_mask & 512 or ignored.all():
            return
        self.heartbeat = self.moved
        if self.offboard:
            given = [np.zeros(3), xyz(message.velocity), xyz(message.acceleration_or_force)]
            self.setpoint = tuple(np.where(ignored, np.nan, given))

    def report(self):
        self.switch_mode()
        body = complex(*self.velocity[:2]) * cmath.exp(-1j * self.yaw)
        linear = body.real, body.imag, self.velocity[2]
        self.state.publish(self.odometry("map", self.position, self.yaw, linear))


class Crazyflie(Robot):
    """The cpp server, and the firmware's commander, watchdog and Mellinger controller."""

    def __init__(self):
        super().__init__([0.2, -0.1, 1.05], yaw=0.0)
        self.target, self.streamed, self.outranked = self.position.copy(), 0.0, False
        self.planner = "hover"  # of the high-level commander: hover, land or stopped
        self.facts |= {"fell": False}
        self.state = self.create_publisher(Odometry, "odom", 10)
        self.listen(Position, "cmd_position", self.follow, SENSOR)
        self.create_service(NotifySetpointsStop, "notify_setpoints_stop", self.relax)
        self.create_service(Land, "land", self.land)

    def follow(self, message):
        self.target, self.streamed = xyz(message), self.moved
        self.outranked, self.planner = True, "stopped"

    def relax(self, _, response):
        self.outranked = False
        return response

    def land(self, request, response):
        self.planner, self.floor = "land", request.height
        self.sink = (self.position[2] - request.height) / request.duration.sec
        return response

    def move(self, dt):
        if self.planner == "land" and not self.outranked:
            self.target[2] = max(self.target[2] - dt * self.sink, self.floor)
        cut = self.moved - self.streamed > 2 if self.outranked else self.planner == "stopped"
        force = [0.4, 0.4, 1.25] * (self.target - self.position) - [0.2, 0.2, 0.4] * self.velocity
        self.velocity += dt * (np.array([0, 0, -9.81]) if cut else force / 0.033) + self.gust(dt)
        self.facts["fell"] |= bool(self.velocity[2] < -1.5)

    def report(self):
        millimetres = (np.trunc(1000 * vector) / 1000 for vector in (self.position, self.velocity))
        position, velocity = millimetres
        self.state.publish(self.odometry("cf231", position, self.yaw, velocity))


class Vehicle(Robot):
    """Rolls without slipping, and lags what it is told."""

    def __init__(self):
        super().__init__([3, 1, 0])
        self.speed = self.turn = 0.0

    def move(self, dt):
        speed, turn = self.wanted()
        self.speed += dt * (speed - self.speed) / 0.1
        self.turn += dt * (turn - self.turn) / 0.06
        self.yaw += dt * self.turn
        self.velocity = self.speed * np.array([math.cos(self.yaw), math.sin(self.yaw), 0])


class F1tenth(Vehicle):
    """joy_teleop, ackermann_mux and the VESC, as f1tenth_stack sets them up."""

    def __init__(self):
        super().__init__()
        self.drive, self.driven, self.teleoperated = None, -math.inf, -math.inf
        self.reckoned, self.heading = 0j, 0.0
        self.state = self.create_publisher(Odometry, "odom", 10)
        self.joy = self.create_publisher(Joy, "joy", 10)
        self.output = self.create_publisher(AckermannDriveStamped, "ackermann_cmd", 1)
        self.listen(AckermannDriveStamped, "drive", self.navigate)
        self.create_timer(0.05, self.read_joystick)

    def read_joystick(self):
        if self.pilot == "unplug":
            return
        buttons = [0, 0, 0, 0, int(self.pilot == "drive"), int(self.pilot == "grant")]
        self.joy.publish(Joy(buttons=buttons))
        if not buttons[5]:
            self.teleoperated = self.moved
            self.obey(AckermannDrive(speed=0.6 * buttons[4], steering_angle=0.2 * buttons[4]))

    def navigate(self, message):
        if self.moved - self.teleoperated > 0.2:
            self.obey(message.drive)

    def obey(self, drive):
        self.drive, self.driven = drive, self.moved
        self.output.publish(AckermannDriveStamped(drive=drive))

    def wanted(self):
        if self.moved - self.driven > 1.0:
            self.facts["timed_out"] = self.speed > 0.1 or self.facts.get("timed_out", False)
            return 0.0, 0.0
        return self.drive.speed, self.speed * math.tan(self.drive.steering_angle) / 0.33

    def reading(self):
        """The speed is negated, and the turn comes from the steering command."""
        speed = -self.speed if abs(self.speed) >= 0.05 else 0.0
        return speed, speed * math.tan(self.drive.steering_angle) / 0.25

    def move(self, dt):
        super().move(dt)
        if self.drive:
            speed, turn = self.reading()
            self.reckoned += dt * speed * cmath.exp(1j * self.heading)
            self.heading += dt * turn

    def report(self):
        if self.drive:
            (speed, turn), place = self.reading(), (self.reckoned.real, self.reckoned.imag, 0)
            self.state.publish(self.odometry("odom", place, self.heading, (speed, 0, 0), turn))


class Base(Vehicle):
    """A pilot's teleoperation shares the command topic: the latest message counts."""

    def __init__(self, kind, prefix=""):
        super().__init__()
        self.command, self.teleoperated = (0.0, 0.0), False
        self.state = self.create_publisher(Odometry, f"{prefix}odom", 10)
        self.listen(kind, f"{prefix}cmd_vel", self.follow)

    def wanted(self):
        if self.pilot == "drive" or self.teleoperated:
            self.teleoperated = self.pilot == "drive"
            self.command = (0.2, 0.5) if self.teleoperated else (0.0, 0.0)
        return self.command

    def report(self):
        speed, turn = self.reading()
        self.state.publish(self.odometry("odom", self.position, self.yaw, (speed, 0, 0), turn))


class TurtleBot(Base):
    """It cuts commands down to hundredths, and keeps the last for ever."""

    period = 0.05

    def follow(self, message):
        twist = getattr(message, "twist", message)
        self.command = int(twist.linear.x * 100) / 100, int(twist.angular.z * 100) / 100

    def reading(self):
        return self.speed, self.turn


class DiffDriveController(Base):
    """It drops a command by its stamp, and averages ten samples of the velocity."""

    def __init__(self):
        super().__init__(TwistStamped, "diff_drive_controller/")
        self.stamp, self.window = 0.0, deque(maxlen=10)

    def follow(self, message):
        self.stamp = Time.from_msg(message.header.stamp).nanoseconds / 1e9
        self.command = message.twist.linear.x, message.twist.angular.z

    def wanted(self):
        if time.time() - self.stamp > 0.5:
            self.command = 0.0, 0.0
        return super().wanted()

    def reading(self):
        self.window.append((self.speed, self.turn))
        return np.mean(self.window, axis=0)


ROBOTS = {
    "px4": Px4,
    "mavros": Mavros,
    "crazyswarm2": Crazyflie,
    "f1tenth": F1tenth,
    "turtlebot_twist": lambda: TurtleBot(Twist),
    "turtlebot_twist_stamped": lambda: TurtleBot(TwistStamped),
    "ros2_control": DiffDriveController,
}

if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(ROBOTS[sys.argv[1]]())

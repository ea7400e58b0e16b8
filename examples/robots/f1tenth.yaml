# An F1TENTH car that laps a 1.5 m circle. This file has never met hardware.
# Put the car on the circle, facing anticlockwise, with 3.5 m clear on every side of the centre.
# Keep joy_teleop running: it is the dead man's switch. Hold RB, then call `start`. Letting go
# stops the car, and LB takes it over.
# The stock odom computes the yaw rate and the heading from the steering COMMAND: with it only
# the speed is identified, and the position drifts. Point `topic` at odometry that measures the
# turn (motion capture, or a filter with an IMU or lidar).
name: f1tenth
dt: 0.05
horizon: 60
states: [px, py, heading, v, omega]
inputs: [speed, steer]
angles: [heading]
start: {px: 1.5, heading: pi/2, v: 0.8, omega: 0.53}
define:
  distance: sqrt(px**2 + py**2 + 0.01)
  course: atan2(-px*cos(heading) - py*sin(heading), px*sin(heading) - py*cos(heading))
known:
  px: px + dt*v*cos(heading)
  py: py + dt*v*sin(heading)
  heading: heading + dt*omega
features: [v, omega, speed, v*steer, 1]
nominal:  # a 0.33 m wheelbase
  dynamics: {v: 0.8*v + 0.2*speed, omega: 0.3*omega + 0.7*v*steer/0.33}
goal: {radius: 1.5, lap_speed: 1}
cost: 20*(distance - radius)**2 + 10*(v - lap_speed)**2 + 0.5*speed**2 + 20*steer**2
policy:
  parameters:
    bend: {start: 0.33, min: 0, max: 1}
    k_offset: {start: 0.5, min: 0, max: 3}
    k_course: {start: 0.6, min: 0, max: 3}
    pace: {start: 1, min: 0.5, max: 1.5}
  inputs:
    steer: bend/radius + k_offset*(distance - radius) - k_course*course
    speed: pace*lap_speed
trim: {speed: 0.8, steer: 0.22}
scale: {speed: 0.4, steer: 0.15}
power: 1
limits: {px: [-3, 3], py: [-3, 3], speed: [0, 1.5], steer: [-0.34, 0.34]}
rate_limits: {steer: 3.2}
fallback:
  speed: 0.8
  steer: 0.22 + 0.8*wrap(atan(1.5*(distance - 1.5)) - course)
robot:
  state:
    topic: odom
    type: nav_msgs/msg/Odometry
    # The stock vesc_to_odom negates the speed, which mirrors the whole odometry. With any other
    # source, delete the four minus signs: `task-explore check` tells, if you drive with LB.
    fields:
      px: -pose.pose.position.x
      py: pose.pose.position.y
      heading: -pose.pose.orientation.yaw
      v: -twist.twist.linear.x
      omega: -twist.twist.angular.z
  command:
    topic: drive
    type: ackermann_msgs/msg/AckermannDriveStamped
    fields: {drive.speed: speed, drive.steering_angle: steer}
    timeout: 1  # the VESC's own default: the mux sends no stop when a topic falls silent
    without_control: true  # so zero speed gets through if the joystick is lost
    mux_output: ackermann_cmd
  control:
    topic: joy
    type: sensor_msgs/msg/Joy
    equals: {"buttons[5]": 1, "buttons[4]": 0}  # RB, and not LB
    timeout: 0.3
  safe_command: {speed: 0, steer: 0}
  reset: {mode: fallback, free: [px, py, heading], tolerance: {v: 0.3, omega: 0.3}}
  origin: [px, py, heading]

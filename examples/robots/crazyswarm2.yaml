# A Crazyflie behind Crazyswarm2, with position set points. This file has never met hardware.
# Both the default Mellinger controller and the PID follow those; Mellinger would answer a velocity
# set point by cutting the thrust.
# Turn on firmware_logging.default_topics.odom (frequency: 50) in crazyflies.yaml, give the
# Crazyflie's name as the namespace, and hover at `start`. Positions are those of the room: to fly
# elsewhere, move `start`, `goal`, `trim`, `limits`, `fallback` and `safe_command` together.
# Each set point cancels a `land`, so land with `release` or Ctrl-C, not with the joystick.
name: crazyswarm2
dt: 0.05
horizon: 80
states: [px, py, pz, vx, vy, vz]
inputs: [x_cmd, y_cmd, z_cmd]
start: {pz: 1}
known: {px: px + dt*vx, py: py + dt*vy, pz: pz + dt*vz}
features: [vx, vy, vz, x_cmd - px, y_cmd - py, z_cmd - pz, 1]
nominal:  # Mellinger's default gains on 33 g
  dynamics:
    vx: 0.74*vx + 0.52*(x_cmd - px)
    vy: 0.74*vy + 0.52*(y_cmd - py)
    vz: 0.52*vz + 1.4*(z_cmd - pz)
goal: {gx: 0, gy: 0, gz: 1}
cost: >-
  4*((px - gx)**2 + (py - gy)**2 + (pz - gz)**2) + 0.1*(vx**2 + vy**2 + vz**2)
  + 2*((x_cmd - gx)**2 + (y_cmd - gy)**2 + (z_cmd - gz)**2)
policy: lqr
trim: {z_cmd: 1}
scale: {x_cmd: 0.1, y_cmd: 0.1, z_cmd: 0.05}
power: 1
limits:
  px: [-0.4, 0.4]
  py: [-0.4, 0.4]
  pz: [0.8, 1.2]
  x_cmd: [-0.25, 0.25]
  y_cmd: [-0.25, 0.25]
  z_cmd: [0.9, 1.1]
fallback: {x_cmd: 0, y_cmd: 0, z_cmd: 1}
robot:
  state:
    topic: odom
    type: nav_msgs/msg/Odometry
    frame: world  # the cpp backend's header names the drone's own frame
    fields:
      px: pose.pose.position.x
      py: pose.pose.position.y
      pz: pose.pose.position.z
      # The cpp backend gives the twist in the world frame, and cflib in the body frame.
      # For cflib, write world(twist.twist.linear).x, and so on.
      vx: twist.twist.linear.x
      vy: twist.twist.linear.y
      vz: twist.twist.linear.z
  command:
    topic: cmd_position
    type: crazyflie_interfaces/msg/Position
    fields: {x: x_cmd, y: y_cmd, z: z_cmd}
    timeout: 0.5
  on_release:  # without these, the firmware cuts the motors 2 s after the last set point
    - service: notify_setpoints_stop
      type: crazyflie_interfaces/srv/NotifySetpointsStop
      constants: {remain_valid_millisecs: 100}
    - service: land
      type: crazyflie_interfaces/srv/Land
      constants: {height: 0.03, duration.sec: 3}
  safe_command: {x_cmd: 0, y_cmd: 0, z_cmd: 1}
  reset: {mode: fallback, tolerance: 0.1}

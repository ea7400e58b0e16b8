# A PX4 multicopter over uXRCE-DDS (px4_msgs 1.14 to 1.18). This file has never met hardware.
# Hover at 2 m or more, call `pause` so that the heartbeat flows, switch to Offboard, call `start`.
# PX4 obeys set points in every mode, so they are sent only while it reports Offboard: a switch of
# mode, or a failsafe, takes the vehicle over. If the heartbeat stops, COM_OBL_RC_ACT applies.
name: px4
dt: 0.05
horizon: 80
states: [px, py, pz, vx, vy, vz]
inputs: [ax, ay, az]
known: {px: px + dt*vx, py: py + dt*vy, pz: pz + dt*vz}
features: [vx, vy, vz, ax, ay, az, 1]
nominal:
  dynamics: {vx: vx + dt*ax, vy: vy + dt*ay, vz: vz + dt*az}
goal: {gx: 0, gy: 0, gz: 0}
cost: >-
  4*((px - gx)**2 + (py - gy)**2 + (pz - gz)**2) + vx**2 + vy**2 + vz**2
  + 0.5*(ax**2 + ay**2 + az**2)
policy: lqr
power: 1
limits:  # around the place where it hovers at the start: leave a metre more on every side
  px: [-1.5, 1.5]
  py: [-1.5, 1.5]
  pz: [-0.7, 0.7]
  vx: [-1.5, 1.5]
  vy: [-1.5, 1.5]
  vz: [-1, 1]
  ax: [-3, 3]
  ay: [-3, 3]
  az: [-3, 3]
fallback: {ax: -2*px - 2.5*vx, ay: -2*py - 2.5*vy, az: -3*pz - 3*vz}
robot:
  state:
    topic: fmu/out/vehicle_odometry
    type: px4_msgs/msg/VehicleOdometry
    fields:  # needs pose_frame and velocity_frame to be 1 (north-east-down)
      px: enu(position).x
      py: enu(position).y
      pz: enu(position).z
      vx: enu(velocity).x
      vy: enu(velocity).y
      vz: enu(velocity).z
    jump_counter: reset_counter
  command:
    topic: fmu/in/trajectory_setpoint
    type: px4_msgs/msg/TrajectorySetpoint
    fields:
      enu(acceleration).x: ax
      enu(acceleration).y: ay
      enu(acceleration).z: az
    constants: {position: nan, velocity: nan, jerk: nan, yaw: nan, yawspeed: 0}  # NaN: not controlled
    safe: {velocity: 0, acceleration: nan}  # brake: zero acceleration would keep the speed
  heartbeat:
    topic: fmu/in/offboard_control_mode
    type: px4_msgs/msg/OffboardControlMode
    constants: {acceleration: true}
    safe: {velocity: true, acceleration: false}
    without_control: true
  control:
    topic: fmu/out/vehicle_control_mode
    type: px4_msgs/msg/VehicleControlMode
    equals: {flag_control_offboard_enabled: true, flag_armed: true}
    timeout: 1.2  # it comes twice a second, and at each change
  safe_command: {ax: 0, ay: 0, az: 0}
  reset: {mode: fallback, tolerance: 0.2}
  origin: [px, py, pz]

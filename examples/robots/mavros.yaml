# A PX4 multicopter behind MAVROS, with acceleration set points. This file has never met hardware.
# Hover at 2 m or more, call `pause` so that set points flow, switch to Offboard, call `start`.
# A switch of mode, or a failsafe, takes the vehicle over.
name: mavros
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
    topic: mavros/local_position/odom
    type: nav_msgs/msg/Odometry
    fields:  # the pose is east-north-up, and the twist is in the body frame
      px: pose.pose.position.x
      py: pose.pose.position.y
      pz: pose.pose.position.z
      vx: world(twist.twist.linear).x
      vy: world(twist.twist.linear).y
      vz: world(twist.twist.linear).z
  command:
    topic: mavros/setpoint_raw/local
    type: mavros_msgs/msg/PositionTarget
    fields:  # east-north-up: MAVROS converts them
      acceleration_or_force.x: ax
      acceleration_or_force.y: ay
      acceleration_or_force.z: az
    constants: {coordinate_frame: 1, type_mask: 1087}  # accelerations, and no turning
    safe: {type_mask: 1479}  # brake to zero velocity: zero acceleration would keep the speed
    without_control: true  # Offboard needs the stream, and other modes ignore it
  logged_command:  # for `fit`, on flights that another program commanded
    topic: mavros/setpoint_accel/accel
    fields: {vector.x: ax, vector.y: ay, vector.z: az}
  control:
    topic: mavros/state
    type: mavros_msgs/msg/State
    equals: {mode: OFFBOARD, armed: true}
  safe_command: {ax: 0, ay: 0, az: 0}
  reset: {mode: fallback, tolerance: 0.2}
  origin: [px, py, pz]

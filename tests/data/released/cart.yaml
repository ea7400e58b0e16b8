name: cart
dt: 0.05
horizon: 20
states: [p, v]
inputs: [force]
start: {p: 1.0}
features: [p, v, force, 1]
known: {p: p + dt*v}
cost: p**2 + 0.1*v**2 + 0.01*force**2
power: 4
policy: lqr
limits: {force: [-5, 5]}
robot:
  state:
    topic: odom
    type: nav_msgs/msg/Odometry
    fields: {p: pose.pose.position.x, v: twist.twist.linear.x}
  command:
    topic: cmd_accel
    type: geometry_msgs/msg/AccelStamped
    fields: {accel.linear.x: force}

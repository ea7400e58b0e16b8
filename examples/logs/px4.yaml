# How a PX4 vehicle's body rates follow their set points, from its .ulg file (the `px4` extra).
#   task-explore fit examples/logs/px4.yaml FLIGHT.ulg
# Fly with brisk stick inputs on each axis. Older logs have the rates in vehicle_attitude.
name: px4_rates
dt: 0.02
horizon: 50
states: [p, q, r]                    # rad/s about the forward, right and down axes
inputs: [p_cmd, q_cmd, r_cmd]        # the rate loop's set points
features: [p, q, r, p_cmd, q_cmd, r_cmd]
known_entries:                       # each axis by itself
  p: {q: 0, r: 0, q_cmd: 0, r_cmd: 0}
  q: {p: 0, r: 0, p_cmd: 0, r_cmd: 0}
  r: {p: 0, q: 0, p_cmd: 0, q_cmd: 0}
max_delay: 0.2

start: {p: 0.5, q: 0.5, r: 0.2}
cost: p**2 + q**2 + r**2 + p_cmd**2 + q_cmd**2 + r_cmd**2
policy: lqr
scale: {p_cmd: 0.5, q_cmd: 0.5, r_cmd: 0.3}
power: 3

log:
  columns:
    p: vehicle_angular_velocity.xyz[0]
    q: vehicle_angular_velocity.xyz[1]
    r: vehicle_angular_velocity.xyz[2]
    p_cmd: vehicle_rates_setpoint.roll
    q_cmd: vehicle_rates_setpoint.pitch
    r_cmd: vehicle_rates_setpoint.yaw
    landed: vehicle_land_detected.landed
  keep: 0.5 - landed

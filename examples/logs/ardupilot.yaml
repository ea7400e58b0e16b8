# How an ArduPilot copter's body rates follow their set points, from its .bin file (the `ardupilot`
# extra).
#   task-explore fit examples/logs/ardupilot.yaml FLIGHT.BIN
# RATE comes at 10 Hz unless LOG_BITMASK has fast attitude logging: set that, or raise dt to 0.1.
name: ardupilot_rates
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
    p: {column: RATE.R, unit: deg/s}
    q: {column: RATE.P, unit: deg/s}
    r: {column: RATE.Y, unit: deg/s}
    p_cmd: {column: RATE.RDes, unit: deg/s}
    q_cmd: {column: RATE.PDes, unit: deg/s}
    r_cmd: {column: RATE.YDes, unit: deg/s}
    throttle: RATE.AOut
  keep: throttle - 0.1               # in the air

# A pendulum that is too weak to lift itself, and must swing up. theta = 0 is upright.
name: pendulum
dt: 0.05
horizon: 50
states: [theta, omega]
inputs: [torque]
angles: [theta]
start: {theta: [-pi, pi], omega: [-1, 1]}
cost: wrap(theta)**2 + 0.1*omega**2 + 0.001*torque**2
power: 4
limits: {torque: [-2, 2]}

# A pole that hangs from a cart, to be swung up and balanced at x = 0. theta = 0 is upright.
name: cartpole
dt: 0.05
horizon: 60
states: [x, v, theta, omega]
inputs: [force]
angles: [theta]
start: {theta: pi}
cost: wrap(theta)**2 + x**2 + 0.01*v**2 + 0.01*omega**2 + 0.001*force**2
power: 50
limits: {force: [-10, 10]}

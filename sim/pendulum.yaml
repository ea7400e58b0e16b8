# A uniform rod of 1 kg and 1 m on a pivot, stepped by semi-implicit Euler.
define: {new_omega: omega + dt*(15*sin(theta) + 3*torque)}
dynamics:
  theta: theta + dt*new_omega
  omega: new_omega
noise: {std: {omega: 0.01}}

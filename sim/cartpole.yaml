# A cart and a uniform pole of 0.5 kg each. The pole is 0.6 m long, and the cart has a friction of
# 0.1 N s/m (Deisenroth, Fox and Rasmussen, 2015). The step is the midpoint rule.
define:
  a: (4*(force - 0.1*v) + (0.6*omega**2 - 14.73*cos(theta))*sin(theta))/(4 - 1.5*cos(theta)**2)
  mid_v: v + dt/2*a
  mid_theta: theta + dt/2*omega
  mid_omega: omega + dt/2*2.5*(9.82*sin(theta) - a*cos(theta))
  s: sin(mid_theta)
  c: cos(mid_theta)
  mid_a: (4*(force - 0.1*mid_v) + (0.6*mid_omega**2 - 14.73*c)*s)/(4 - 1.5*c**2)
dynamics:
  x: x + dt*mid_v
  v: v + dt*mid_a
  theta: theta + dt*mid_omega
  omega: omega + dt*2.5*(9.82*s - mid_a*c)
noise: {std: {v: 0.005, omega: 0.01}}

dynamics:
  p: p + dt*v
  v: v + dt*(2*force - 0.2*v)
noise: {variance: 0.0001}

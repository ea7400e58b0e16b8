"""Draw pendulum.png, the README's picture: `python docs/images/pendulum.py`."""

from pathlib import Path

import numpy as np

from task_explore import load_task
from task_explore.plants.world import load_world
from task_explore.reports.plots import COLOURS, GREY, panels, render
from task_explore.trials.run import Trial

task = load_task("pendulum")
world = load_world(task)
with Trial(task, world, seed=1000) as trial:
    explored = [trial.episode()[0] for _ in range(2)]
    model = trial.learner.model()

policy, states, torques = model.policy(), [np.array([np.pi, 0.0])], []
for step in range(100):
    torques.append(policy(states[-1], step))
    states.append(world.next_state(states[-1], torques[-1]))
theta, seconds = np.array(states)[:, 0], task.dt * np.arange(101)

with panels(3, height=3.1) as (figure, (data, motion, signals)):
    data.get_gridspec().set_width_ratios([1.1, 0.9, 1.4])
    for episode in explored:
        angle = episode.states[:, 0] % (2 * np.pi)
        data.plot(angle, episode.states[:, 1], ".", color=COLOURS[1])
    data.set(title="All the data: 5 s", xlabel="theta (rad from upright)", ylabel="omega (rad/s)")
    shown = theta[: np.argmax(np.cos(theta) > 0.9995) + 1]
    for index, angle in enumerate(shown):
        strength = 0.08 + 0.92 * (index / (len(shown) - 1)) ** 4
        tip = [0, np.sin(angle)], [0, np.cos(angle)]
        motion.plot(*tip, "-o", markevery=[1], color=COLOURS[0], alpha=strength)
    motion.set(title="The learned swing-up", aspect="equal", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    motion.set_axis_off()
    signals.plot(seconds, np.cos(theta), label="height, cos(theta)")
    signals.step(seconds[:-1], torques, where="post", color=GREY, label="torque (N m)")
    signals.set(title="From hanging at rest", xlabel="time (s)")
    signals.legend(loc="lower right")
    Path(__file__).with_suffix(".png").write_bytes(render(figure, "png"))

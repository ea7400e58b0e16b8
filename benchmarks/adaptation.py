"""`te.Controller` on robots that change while they are served, and on robots that do not."""

import time
from dataclasses import replace
from itertools import product

import numpy as np
import psutil

import task_explore as te
from tests.adaptation.robots import CART, HOIST, JOINT, PD, Robot, learned, serve, swaying

ROBOTS = {
    "cart, lqr": Robot(CART),
    "cart, noisy and late": Robot(CART, noise=0.005, delay=2),
    "cart, lagging": Robot(CART, lag=0.3),
    "hoist, lqr": Robot(HOIST, gravity=9.8),
    "hoist, parametric": Robot(HOIST + PD, gravity=9.8),
    "joint, mpc": Robot(JOINT + "policy: mpc", gravity=9.8, turns=True),
}
UNCHANGING = {
    "cart, noisy and late": ROBOTS["cart, noisy and late"],
    "cart, friction and slow gusts": Robot(CART, friction=0.3, gust_time=1.0),
    "hoist, lqr": ROBOTS["hoist, lqr"],
}
CHANGES = {"mass x2": {"mass": 2.0}, "motor -30%": {"motor": 0.7}, "wind": {"wind": 1.5}}
GOALS = {"at rest": lambda _: None, "in motion": swaying}
BEFORE, AFTER = 5.0, 22.0  # s of service


def recovery(robot: Robot, model: te.Model, fresh: te.Model, change: dict, goal) -> list[float]:
    """Seconds to the alarm, the share of the fixed policy's error left, and two cost ratios."""
    controller, paths = te.Controller(model), []
    for first, then in (
        (controller.act,) * 2,
        (model.policy(),) * 2,
        (model.policy(), fresh.policy()),
    ):
        plant = replace(robot)
        _, x = serve(first, plant, BEFORE, goal)
        vars(plant).update(change)
        paths.append(serve(then, plant, AFTER, goal, x, BEFORE, lambda: bool(controller.alarm))[0])
    adapted, fixed, best = paths
    second = round(1 / robot.task.dt)
    alarm = (adapted[:, 2].argmax() + 1) * robot.task.dt if adapted[:, 2].any() else np.inf
    unchanged = serve(model.policy(), replace(robot), BEFORE + 4, goal)[0][-second:, 0].mean()
    # The error is from the nearer of two right places: the old one, and the fresh model's.
    places = np.array([unchanged, best[3 * second : 4 * second, 0].mean()])
    errors = [np.abs(path[3 * second : 4 * second, 0].mean() - places).min() for path in paths]
    costs = [
        path[10 * second :, 1].mean() / best[10 * second :, 1].mean() for path in (adapted, fixed)
    ]
    return [alarm, 1e3 * errors[0], 1e3 * errors[1], *costs]


def changing(robots: dict[str, Robot], seeds: range) -> None:
    print("Median (worst) over seeds. Errors in mm, 3 to 4 s after; costs from 10 s, over afresh")
    print(f"{'':26}{'alarm, s':>16}{'error':>16}{'fixed':>16}{'cost':>16}{'fixed':>16}")
    for name, robot in robots.items():
        seeded = [replace(robot, seed=seed) for seed in seeds]
        pairs = [(each, learned(each)) for each in seeded]
        pairs = [(each, model) for each, model in pairs if model.verdict != "uninformative"]
        print(f"{name}: {len(pairs)} of {len(seeded)} models can be served")
        seeded, models = [each for each, _ in pairs], [model for _, model in pairs]
        for what, change in CHANGES.items() if pairs else ():
            fresh = [learned(replace(each, **change)) for each in seeded]
            for how, goal in GOALS.items():
                if how == "at rest" and not robot.gravity and what != "wind":
                    continue  # nothing acts, so nothing shows
                found = [
                    recovery(*case, change, goal)
                    for case in zip(seeded, models, fresh, strict=True)
                ]
                cells = zip(np.median(found, axis=0), np.max(found, axis=0), strict=True)
                row = "".join(f"{f'{middle:.3g} ({worst:.3g})':>16}" for middle, worst in cells)
                print(f"{f'  {what}; {how}':26}{row}", flush=True)


def unchanging(hours: float, seed: int = 1000) -> None:
    print(f"No change, {hours:g} h each: alarms, cost over the fixed policy's, CPU a step, memory")
    for (name, robot), (how, goal) in product(UNCHANGING.items(), GOALS.items()):
        robot = replace(robot, seed=seed)
        model = learned(robot)
        controller, alarms, costs, sizes = te.Controller(model), 0, [], []
        for law in (model.policy(), controller.act):
            plant, x, total, began = replace(robot), None, 0.0, time.process_time()
            for minute in range(round(60 * hours)):
                raised = bool(controller.alarm)
                rows, x = serve(
                    law, plant, 60, goal, x, 60 * minute, lambda c=controller: bool(c.alarm)
                )
                alarms += int((np.diff(rows[:, 2], prepend=raised) > 0).sum())
                total += rows[:, 1].sum()
                sizes.append(psutil.Process().memory_info().rss / 2**20)
            costs.append(total)
        step = (time.process_time() - began) / (3600 * hours) * robot.task.dt
        print(
            f"  {name}; {how}: {alarms}, {costs[1] / costs[0]:.4f}, {1e6 * step:.0f} us, "
            f"{sizes[-1] - sizes[-len(sizes) // 3]:+.1f} MB",
            flush=True,
        )


def main(quick: bool = False) -> None:
    changing(ROBOTS, range(1000, 1001 if quick else 1005))
    unchanging(0.05 if quick else 10.0)


if __name__ == "__main__":
    main()

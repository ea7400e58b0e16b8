"""Automatic features against the true ones, on the paper's drone and car."""

import time

import numpy as np
import yaml

from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import load_task, parse_task
from task_explore.trials.run import Trial
from task_explore.trials.scoring import Scorer


def compare(name: str, episodes: int, seeds: range) -> None:
    """The excess cost with the true features, and with `auto` after as many and thrice as many."""
    true = load_task(name)
    scorer = Scorer(true, load_world(true))
    keys = yaml.safe_load(true.source)
    del keys["features"]
    if keys["policy"] == "lqr":  # which would allow affine features only
        del keys["policy"]
    automatic = parse_task(yaml.safe_dump(keys, sort_keys=False), name)
    for label, task, marks in (
        ("true", true, [episodes]),
        ("auto", automatic, [episodes, 3 * episodes]),
    ):
        world, table, began = parse_world(task, scorer.world.source, name), [], time.process_time()
        for seed in seeds:
            with Trial(task, world, seed=seed) as trial:
                for count in range(1, marks[-1] + 1):
                    trial.episode()
                    if count in marks:
                        model = trial.learner.model()
                        table.append(scorer.excess(model))
        took = (time.process_time() - began) / len(seeds)
        for mark, excess in zip(marks, np.reshape(table, (len(seeds), -1)).T, strict=True):
            print(
                f"{name}, {label}, {mark} episodes, {len(seeds)} trials: {excess.mean():.3g} +- "
                f"{excess.std() / max(len(seeds) - 1, 1) ** 0.5:.2g} "
                f"(median {np.median(excess):.3g}, worst {excess.max():.3g})"
            )
        print(
            f"  {took:.1f} s of processor a trial; the last has {model.task.features}", flush=True
        )


def main(quick: bool = False) -> None:
    compare("drone", 12, range(1000, 1001 if quick else 1010))
    compare("car", 20, range(1000, 1001 if quick else 1010))

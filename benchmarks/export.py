"""How closely each exported form follows Python in closed loop, over random tasks."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks._exports import (
    Compiled,
    casadi_states,
    closed_loop,
    python_policy,
    random_model,
    reader,
)

SEED = 1000


def main(quick: bool = False) -> None:
    errors, count = defaultdict(list), 6 if quick else 300
    for seed in range(SEED, SEED + count):
        model = random_model(seed)
        with TemporaryDirectory() as name:
            folder = Path(name)
            compiled = Compiled(model, folder, ["-O0", "-O2", "-O3", "-Os"][seed // 2 % 4])
            for finite_horizon in {False, model.task.design == "lqr"}:
                expected = closed_loop(model, python_policy(model, finite_horizon), seed)
                plain = partial(reader(model, folder).act, finite_horizon=finite_horizon)
                for form, act in {"C": compiled.policy(finite_horizon), "JSON": plain}.items():
                    errors[form].append(np.abs(closed_loop(model, act, seed) - expected).max())
            errors["CasADi"].append(
                np.abs(np.subtract(*casadi_states(model, folder, expected))).max()
            )
    print(f"The largest difference from Python in any state or input, over {count} tasks")
    for form, values in errors.items():
        print(f"  {form}: {np.max(values):.1e}")


if __name__ == "__main__":
    main()

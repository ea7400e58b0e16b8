"""How `act` and a model update grow with states, inputs, features and the horizon."""

import resource
import time

import numpy as np

from task_explore.learner import Learner
from task_explore.records import Array
from task_explore.task.task import Task, parse_task

LARGEST = {"states": 24, "inputs": 8, "features": 100, "horizon": 200}
SMALLER = {"states": (12, 16), "inputs": (2, 4), "features": (34, 60), "horizon": (50, 100)}


def main(quick: bool = False) -> None:
    print("states inputs features horizon policy: act p99, update (interim, final), first use")
    cases = [LARGEST, LARGEST | {"features": 33}]
    if not quick:
        cases += [LARGEST | {key: size} for key, sizes in SMALLER.items() for size in sizes]
    for sizes in cases:
        task, matrix = chain(**sizes)
        started = time.process_time()
        measure(task, matrix, 2)
        first = time.process_time() - started
        act, interim, final = measure(task, matrix, 8)
        print(
            f"{sizes['states']:3} {sizes['inputs']:2} {sizes['features']:4} {sizes['horizon']:4} "
            f"{task.design:10}: {1e3 * act:5.2f} ms, {interim:4.2f} s, "
            f"{final:4.2f} s, {first:4.1f} s"
        )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def chain(states: int, inputs: int, features: int, horizon: int) -> tuple[Task, Array]:
    """A row of coupled masses, some driven, with a PD policy; LQR if every feature is affine."""
    masses = states // 2
    p, v, u = (
        [f"{letter}{i}" for i in range(count)]
        for letter, count in (("p", masses), ("v", masses), ("u", inputs))
    )
    forms = "{v}*abs({v})", "sin({p})", "tanh(3*{v})", "{p}*{v}", "cos({p})", "{p}**3", "{v}*{u}"
    forms += "{p}*{u}", "{v}**2", "sin(2*{p})", "{v}*cos({p})", "{v}**3", "{u}*cos({p})", "{p}**2"
    extra = [f.format(p=p[i], v=v[i], u=u[i % inputs]) for f in forms for i in range(masses)]
    names = [*p, *v, *u, "1", *extra][:features]
    driven = np.linspace(0, masses - 1, inputs).round().astype(int)
    gains = ", ".join(f"kp{j}: 1, kd{j}: 1" for j in range(inputs))
    laws = ", ".join(f"u{j}: -kp{j}*p{i} - kd{j}*v{i}" for j, i in enumerate(driven))
    policy = f"{{parameters: {{{gains}}}, inputs: {{{laws}}}}}"
    cost = " + ".join([f"{x}**2" for x in p] + [f"0.1*{x}**2" for x in v + u])
    task = parse_task(
        f"dt: 0.05\nhorizon: {horizon}\nstates: [{', '.join(p + v)}]\ninputs: [{', '.join(u)}]\n"
        f"start: {{p0: 1}}\nfeatures: [{', '.join(names)}]\ncost: {cost}\npower: {inputs}\n"
        f"policy: {policy if features > states + inputs + 1 else 'lqr'}\n"
    )
    matrix = task.identity.copy()
    springs = np.eye(masses, k=1) + np.eye(masses, k=-1) - 2.5 * np.eye(masses)
    matrix[:masses, masses:states] += 0.05 * np.eye(masses)
    matrix[masses:, :masses] += 0.05 * springs
    matrix[masses:, masses:states] -= 0.03 * np.eye(masses)
    matrix[masses + driven, states + np.arange(inputs)] = 0.05
    for i in range(masses):
        if f"v{i}*abs(v{i})" in names:
            matrix[masses + i, names.index(f"v{i}*abs(v{i})")] = -0.01
    return task, matrix


def measure(task: Task, matrix: Array, episodes: int) -> tuple[float, float, float]:
    """CPU seconds: `act` at the 99th percentile, the slowest `end_episode`, and `model()`."""
    learner, rng = Learner(task, seed=1000), np.random.default_rng(1000)
    acts, updates = [], []
    for _ in range(episodes):
        x = task.start_state
        for _ in range(task.horizon):
            started = time.process_time()
            u = learner.act(x)
            acts.append(time.process_time() - started)
            following = matrix @ task.phi(x, u) + 0.02 * rng.standard_normal(len(x))
            learner.observe(x, u, following)
            x = following
        started = time.process_time()
        learner.end_episode()
        updates.append(time.process_time() - started)
    started = time.process_time()
    learner.model()
    return float(np.quantile(acts, 0.99)), max(updates), time.process_time() - started

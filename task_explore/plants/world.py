"""The simulated truth of a task. Simulators and scoring read it; a learner never does."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from task_explore.errors import TaskError, UsageError, not_one_of
from task_explore.plants.gym import Environment
from task_explore.plants.spec import (
    EVERY_STATE,
    Duration,
    GymSpec,
    QuadrotorSpec,
    RacecarSpec,
    Spread,
    VehicleSpec,
    WorldSpec,
)
from task_explore.records import Array
from task_explore.task.expressions import ExpressionError, Scope, check_name, number
from task_explore.task.formulas import Formulas
from task_explore.task.reading import read_document, read_text
from task_explore.task.schema import MAX_DELAY
from task_explore.task.task import BUILTIN_FOLDER, Task, builtin_tasks

BACKENDS = ("analytic", "pybullet", "gymnasium")
_KINDS = ("dynamics", "quadrotor", "racecar", "gymnasium")
_UNCHANGING = {"urdf", "disturbance", "thrust_to_weight", "rotor_lag", "speed_lag"}


@dataclass(frozen=True, eq=False)
class World:
    """Equations, a PyBullet vehicle or a Gymnasium environment; and the link and the sensors."""

    task: Task
    source: str
    origin: str
    next_state: Formulas  # of x and the input that acts now, with no noise; empty unless analytic
    noise: Array  # (n_x, n_x): covariance of the process noise
    sensor_noise: Array  # (n_x,): variances
    delay: float = 0.0  # s
    jitter: float = 0.0  # s: each command is later by up to this much more
    dropped: float = 0.0  # the chance that a command is lost, and that a state is
    vehicle: QuadrotorSpec | RacecarSpec | None = None
    urdf: Path | None = None
    environment: GymSpec | None = None
    lifted: Task | None = None  # of a fitted model with memory: `next_state` is on its states
    changes: tuple[tuple[int, "World"], ...] = ()  # so many steps after a teleport, in order

    @property
    def backend(self) -> str:
        """One of BACKENDS."""
        return "pybullet" if self.vehicle else "gymnasium" if self.environment else "analytic"

    def without_noise(self) -> "World":
        """The same world with nothing left to chance. The delay stays."""
        return replace(
            self,
            noise=0 * self.noise,
            sensor_noise=0 * self.sensor_noise,
            jitter=0.0,
            dropped=0.0,
            vehicle=self.vehicle and self.vehicle.model_copy(update={"disturbance": 0.0}),
        )


def sim_folder() -> Path:
    """The built-in worlds: beside the package in a checkout, else under the install prefix."""
    parents = Path(__file__).resolve().parents
    places = [parents[2] / "sim", *(parent / "share/task_explore/sim" for parent in parents)]
    for place in places:
        if (place / "quadrotor.urdf").is_file():
            return place
    raise UsageError("the folder share/task_explore/sim is missing: reinstall task_explore")


def load_world(task: Task, path: str | Path | None = None, backend: str | None = None) -> World:
    """A world file, a fitted model.json, `gym:ID` or a built-in's name; by default the task's."""
    if backend is not None and backend not in BACKENDS:
        raise UsageError(f"the backend {not_one_of(backend, BACKENDS)}")
    text, file = _source(_default_name(task) if path is None else path, path is None)
    world = parse_world(task, text, str(file))
    if backend not in (None, world.backend):
        raise UsageError(
            f"the backend of {file.name} is {world.backend}, not {backend}: leave the backend out. "
            "The tasks `quadrotor` and `racecar` run on pybullet, the others on analytic"
        )
    return world


def _source(file: str | Path, builtin: bool) -> tuple[str, Path]:
    """A world's text, and its origin."""
    kind, _, name = str(file).partition(":")
    if name and kind.lower() in ("gym", "gymnasium"):
        return f"gymnasium: {json.dumps(name)}\n", Path(file)
    if str(file) in builtin_tasks() and (builtin or not Path(file).is_file()):
        file = sim_folder() / f"{file}.yaml"
    file = Path(file).expanduser()
    file = file / "model.json" if file.is_dir() else file
    if not file.is_file():
        raise TaskError(f"{file}: no such world file, and {not_one_of(file, builtin_tasks())}")
    # A model may be far longer than a file that people write.
    return file.read_text("utf-8", "replace") if file.suffix == ".json" else read_text(file), file


def parse_world(task: Task, text: str, origin: str) -> World:
    """The world that `text` describes. `origin` is its path, which a URDF's is relative to."""
    if '"task_explore/model"' in text[:100]:
        return _fitted_world(task, text, origin)
    spec = read_document(text, origin, WorldSpec)
    kinds = [kind for kind in _KINDS if getattr(spec, kind) is not None]
    if len(kinds) != 1:
        raise TaskError(
            f"{origin}: needs exactly one of `dynamics: {{state: next value}}`, `quadrotor`, "
            f"`racecar` and `gymnasium`, and has {' and '.join(kinds) or 'none'}: see "
            "docs/simulation.md"
        )
    vehicle = spec.quadrotor or spec.racecar
    if vehicle and spec.noise:
        raise TaskError(f"{origin}: noise: a vehicle has none: set {kinds[0]}.disturbance")
    if spec.gymnasium:
        if spec.changes:
            raise TaskError(f"{origin}: changes: an environment has none: leave them out")
        if spec.noise:
            raise TaskError(f"{origin}: noise: an environment has its own: use sensor_noise")
        Environment(task, spec.gymnasium, origin).close()
    world = World(
        task,
        text,
        origin,
        next_state=_next_state(task, spec, origin) if kinds == ["dynamics"] else Formulas([]),
        noise=np.diag(_variances(task, spec.noise, f"{origin}: noise")),
        sensor_noise=_variances(task, spec.sensor_noise, f"{origin}: sensor_noise"),
        delay=_seconds(task, spec.delay, f"{origin}: delay"),
        jitter=_seconds(task, spec.jitter, f"{origin}: jitter"),
        dropped=spec.dropped,
        vehicle=vehicle,
        urdf=_fitting_urdf(task, vehicle, kinds[0], origin) if vehicle else None,
        environment=spec.gymnasium,
    )
    return replace(world, changes=tuple(_changes(world, spec, kinds[0])))


def _changes(world: World, spec: WorldSpec, kind: str) -> Iterator[tuple[int, World]]:
    """Each change keeps those before it."""
    task, where = world.task, f"{world.origin}: changes"
    timed = [(each.at.seconds / task.dt + each.at.steps, each) for each in spec.changes]
    for steps, change in sorted(timed, key=lambda pair: pair[0]):
        key = "define" if kind == "dynamics" else kind
        if change.model_fields_set != {"at", key}:
            raise TaskError(f"{where}: each needs `at` and `{key}`, and nothing else")
        if world.vehicle:
            given = getattr(change, kind).model_dump(exclude_unset=True)
            for name in given.keys() & _UNCHANGING:
                raise TaskError(f"{where}: {kind}.{name} cannot change: leave it out")
            world = replace(world, vehicle=world.vehicle.model_copy(update=given))
        else:
            for name in change.define.keys() - spec.define.keys():
                raise TaskError(f"{where}: define: {not_one_of(name, spec.define)}")
            spec = spec.model_copy(update={"define": spec.define | change.define})
            world = replace(world, next_state=_next_state(task, spec, where))
        yield round(steps), world


def _default_name(task: Task) -> str:
    """Only a built-in task's very text has a world: a user's `drone` is another machine."""
    named = task.name in builtin_tasks()
    if named and task.source == read_text(BUILTIN_FOLDER / f"{task.name}.yaml"):
        return task.name
    hint = f", or `--world {task.name}` for the built-in one" if named else ""
    raise UsageError(
        f"{task.origin}: to simulate it, give --world FILE: a fitted model.json, gym:ID, or the "
        f"true dynamics, as in `dynamics: {{{task.states[0]}: ...}}` (docs/simulation.md){hint}"
    )


def _next_state(task: Task, spec: WorldSpec, origin: str) -> Formulas:
    variables = dict(zip(task.states + task.inputs, task.basis.variables, strict=True))
    scope = Scope({"dt": number(task.dt)} | variables)
    for name, text in task.define.items():
        with suppress(ExpressionError):  # those that need the goal or the policy are of no use
            scope.define(name, text)
    found = dict(zip(task.known_states, task.known_next.expressions, strict=True))
    try:
        for name, text in spec.define.items():
            key = f"define.{name}"
            check_name(name)
            if name in variables:
                raise ExpressionError("is already a state or an input: rename it")
            scope.define(name, text)
        for name, text in (spec.dynamics or {}).items():
            key = "dynamics"
            if name not in task.states:
                raise ExpressionError(f"the state {not_one_of(name, task.states)}")
            key = f"dynamics.{name}"
            found[name] = scope.parse(text)
    except ExpressionError as error:
        raise TaskError(f"{origin}: {key}: {error}") from None
    if missing := [name for name in task.states if name not in found]:
        raise TaskError(f"{origin}: dynamics: give the next value of {', '.join(missing)} too")
    return Formulas([found[name] for name in task.states], *task.basis.groups)


def _variances(task: Task, spread: Spread | None, where: str) -> Array:
    spread = spread or Spread()
    given = spread.variance | {name: std**2 for name, std in spread.std.items()}
    for name in given.keys() - {EVERY_STATE, *task.states}:
        raise TaskError(f"{where}: the state {not_one_of(name, task.states)}")
    return np.array([given.get(name, given.get(EVERY_STATE, 0.0)) for name in task.states])


def _seconds(task: Task, duration: Duration, where: str) -> float:
    seconds = duration.seconds + duration.steps * task.dt
    if seconds > MAX_DELAY * task.dt:
        raise TaskError(f"{where}: is over the limit of {MAX_DELAY} steps: check its unit")
    return seconds


def _fitting_urdf(task: Task, vehicle: VehicleSpec, kind: str, origin: str) -> Path:
    for what, names, valid in (
        ("state", task.states, vehicle.states),
        ("input", task.inputs, vehicle.inputs),
    ):
        for name in (name for name in names if name not in valid):
            raise TaskError(
                f"{origin}: {kind}: the task's {what} {not_one_of(name, valid)}: rename it"
            )
    if task.dt > 1:
        raise TaskError(f"{origin}: {kind}: the task's dt is {task.dt:g} s: keep it to 1 s or less")
    if vehicle.urdf is None:
        return sim_folder() / f"{kind}.urdf"
    urdf = Path(origin).parent / Path(vehicle.urdf).expanduser()
    if not urdf.is_file():
        raise TaskError(f"{origin}: {kind}.urdf: there is no file {urdf}: check the path")
    return urdf


def _fitted_world(task: Task, text: str, origin: str) -> World:
    from task_explore.model import Model

    model = Model.from_json(text)
    for key in ("states", "inputs", "dt"):
        if getattr(model.task, key) != getattr(task, key):
            raise TaskError(
                f"{origin}: was fitted with {key} = {getattr(model.task, key)}, and the task has "
                f"{getattr(task, key)}: give a model of this task"
            )
    full, n_x = model.full, len(task.states)
    next_state = full.task.basis.combined(full.task.basis_matrix(full.matrix))
    noise = full.dynamics.noise[:n_x, :n_x], full.dynamics.sensor_noise[:n_x]
    lifted = full.task if model.memory else None
    return World(task, text, origin, next_state, *noise, model.delay * task.dt, lifted=lifted)

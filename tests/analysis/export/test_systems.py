from dataclasses import replace

import control
import numpy as np
import pytest

import task_explore as te
from benchmarks import _exports as rig
from task_explore.analysis.export import exported, to_casadi, to_control
from task_explore.estimation.discovery.factors import KINDS
from task_explore.estimation.estimator import Estimator


def model_of(name, delay=0):
    task = te.load_task(name)
    blank = Estimator(task).fit()
    matrix = 0.9 * task.identity + 0.05 * np.random.default_rng(0).normal(size=blank.matrix.shape)
    parameters = np.arange(len(task.parameters), dtype=float)
    dynamics = replace(blank, matrix=matrix, delay=delay)
    return te.Model(task, dynamics, 0, parameters, np.zeros((matrix.size, 0)), True, [])


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_python_control_moves_as_the_model_does(delay):
    model, inputs = model_of("drone", delay), np.random.default_rng(1).normal(size=(20, 3))
    system = to_control(model)
    assert system.input_labels == [*model.task.inputs, "one"]
    response = control.forced_response(system, U=np.vstack([inputs.T, np.ones(20)]))
    np.testing.assert_allclose(
        response.outputs.T, model.simulate(np.zeros(6), inputs)[:-1], atol=1e-12
    )


def test_python_control_includes_the_memory():
    models = [model for model in map(rig.random_model, range(0, 16, 2)) if model.memory]
    assert models
    for model in models:
        system, task = to_control(model), model.task
        inputs = np.random.default_rng(0).normal(size=(20, len(task.inputs)))
        rest = dict(zip(model.full.task.states, model.full.task.start_state, strict=True))
        z = [rest[name] for name in system.state_labels if name in rest]
        z += list(task.trim_input) * model.delay
        found = control.forced_response(system, U=np.vstack([inputs.T, np.ones(20)]), X0=z)
        shown = np.isin(task.states, system.output_labels)
        rig.assert_close(found.outputs.T, model.simulate(task.start_state, inputs)[:-1, shown])


def test_a_nonlinear_model_exports_its_parameters_and_no_system():
    model = model_of("car")
    entries = exported(model)
    assert "A" not in entries
    assert entries["parameters"].tolist() == [0, 1, 2, 3]
    with pytest.raises(te.TaskExploreError, match="not linear"):
        to_control(model)


@pytest.mark.parametrize("seed", range(16))
def test_casadi_moves_as_the_model_does(seed, tmp_path):
    model = rig.random_model(seed)
    path = rig.closed_loop(model, rig.python_policy(model), seed)
    rig.assert_close(*rig.casadi_states(model, tmp_path, path))


def test_automatic_features_go_into_every_form_and_an_mpc_policy_into_none(tmp_path):
    text = "{dt: 0.1, horizon: 25, power: 1, states: [p], inputs: [f], cost: cos(p) + f**2}"
    found = {kind.text.format(x="(p - 0.1)", w=2) for kind in KINDS.values()}
    task = te.Task(text, "no equations").with_features(["p", "f", *sorted(found)])
    rng = np.random.default_rng(0)
    model = rig.model_on(task, 0.1 * rng.normal(size=task.identity.shape), delay=1)
    compiled, reader = rig.Compiled(model, tmp_path), rig.reader(model, tmp_path)
    for x, u in rng.normal(0, 3, (20, 2, 1)):
        rig.assert_close([compiled.step(x, u), reader.step(x, u)], [model.predict(x, u)] * 2)
    rig.assert_close(*rig.casadi_states(model, tmp_path, rng.normal(size=(20, 2))))
    assert "`mpc` needs an optimiser" in compiled.files["model.h"]
    assert "`mpc` needs an optimiser" in reader.left_behind[0]
    assert not hasattr(compiled.library, "model_policy")


def test_the_manuals_optimiser_plans_what_the_model_then_does():
    task = te.Task(
        """
        dt: 0.1
        horizon: 40
        power: 1
        states: [theta, omega]
        inputs: [torque]
        start: {theta: 2}
        features: [omega, torque, sin(theta), omega*abs(omega)]
        known: {theta: theta + dt*omega}
        cost: theta**2 + 0.01*torque**2
        policy: {parameters: {k: 1}, inputs: {torque: -k*theta}}
        """,
        "pendulum",
    )
    scope = {"model": rig.model_on(task, np.array([[1, 0.1, 0.5, -0.01]]), 2, [1.0])}
    exec(rig.manual_code("python", "casadi.Opti"), scope)
    states = scope["model"].simulate(task.start_state, scope["plan"][:, None])
    assert np.abs(states[-15:, 0]).max() < 0.02
    assert str(to_casadi(scope["model"]).sx_in(0)[2]) == "torque_2_before"

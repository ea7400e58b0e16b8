import re
from pathlib import Path

import numpy as np
import pytest

import task_explore as te
from task_explore.task.task import parse_task

LAW = "{parameters: {k: 1}, inputs: {u: -k*p}}"
DOUBLING = ", ".join(["a0: p + v", *(f"a{i + 1}: sin(a{i})*cos(a{i})" for i in range(10))])
ALIASES = "[&a0 [x], " + ", ".join(f"&a{i + 1} [{f'*a{i}, ' * 9}]" for i in range(9)) + "]"


def features(*names):
    return {"features": str(list(names)), "policy": LAW}


WRONG = [
    ({"powr": 1}, "the key 'powr' is not one of .*did you mean 'power'"),
    ({"power": None}, "power: is missing: add it"),
    ({"power": -1}, "power: must be greater than 0"),
    ({"power": "1e308"}, "power: .* rescale"),
    ({"power": ".inf"}, "power: must be a finite number"),
    ({"Power": 2}, "'power' is given twice"),
    ({"dt": "0,05"}, "dt: .* write decimals with a point"),
    ({"dt": "50 ms"}, "dt: .* with no unit"),
    ({"horizon": 10.5}, "horizon: must be a whole number"),
    ({"horizon": 10**6}, "horizon: .* 5000"),
    ({"format": 2, "new_key": 1}, "format: .* upgrade task_explore"),
    ({"states": "p, v"}, r"states: must be a list, as in \[a, b\]"),
    ({"states": [f"x{i}" for i in range(65)]}, "states: has 65 entries, over the limit of 64"),
    ({"states": "[p, v, p]"}, "states: 'p' already names"),
    ({"states": "[p, v, \N{MICRO SIGN}, \N{GREEK SMALL LETTER MU}]"}, "states: .* already names"),
    ({"states": "[p, v, t]"}, "states: 't' already names the time"),
    ({"states": "[p, v, lambda]"}, "states: .*lambda_"),
    ({"start": "{q: 1}"}, "start: 'q' is not one of p, v"),
    ({"start": "{p: [1, 0]}"}, r"start.p: must be a number or .lowest, highest"),
    ({"start": "{p: [0, x]}"}, "start.p: 'x' is not a number"),
    ({"start": "{p: [0, 3]}", "limits": "{p: [-1, 2]}"}, "start.p: 3 is outside its limits"),
    ({"start": "{p:1}"}, "line 8: .* space after the colon"),
    ({"start": "{p: 1,5}"}, "line 8: .* decimals with a point"),
    ({"start": "{p: 1, p: 2}"}, "line 8: the key 'p' is given twice"),
    ({"start": "{p: 3}", "limits": "{p: [-1, 1]}"}, "start.p: 3 is outside its limits"),
    ({"limits": "{u: [5, -5]}"}, r"limits.u: must be \[lowest, highest\]"),
    ({"limits": "{u: [-2,5, 2,5]}"}, "limits.u: .* decimal points"),
    ({"limits": "{u: [1, 2]}"}, "trim.u: 0 is outside its limits"),
    ({"features": "[p, v"}, "line 5 to 6: .* brackets closed"),
    ({"features": "[p, t]"}, "features: cannot use 't' here: use p, v, u"),
    ({"features": "[p, p*v]", "policy": "lqr"}, r"features: 'p\*v' is not affine.* write a policy"),
    ({"cost": "P**2"}, "cost: the name 'P' .*did you mean 'p'"),
    ({"cost": "p**2 +"}, "cost: .* bad syntax"),
    ({"cost": "p^2"}, r"cost: uses \^: write powers as x\*\*2"),
    ({"cost": "0,5*p**2"}, "cost: .* decimals with a point"),
    ({"cost": ">\n  u**2 # effort\n  + p**2"}, "cost: holds a # comment"),
    ({"cost": "sine(p)"}, "cost: the function 'sine' .*did you mean 'sin'"),
    ({"cost": "atan2(p)"}, "cost: atan2 takes 2"),
    ({"cost": "p.real"}, "cost: uses 'p.real': only numbers"),
    ({"cost": "__import__('os')"}, "cost: uses"),
    ({"cost": r'"\e[2Jp"'}, r"cost: '\\x1b\[2Jp' has bad syntax"),
    ({"cost": "p/0"}, "cost: .* not a finite real number"),
    ({"cost": "(-2)**p"}, "cost: .* positive base"),
    ({"cost": "9**9**9**9"}, "cost: .* not a finite real number"),
    ({"cost": "((((p + p)**100)**100)**100)**100"}, "cost: .* too large"),
    ({"cost": "p**1000"}, "cost: has an exponent beyond 100"),
    ({"cost": "p + " * 6000 + "p"}, "cost: is too long"),
    ({"cost": "-" * 5000 + "p"}, "cost: is too (long|large)"),
    ({"cost": "sin(" * 60 + "p" + ")" * 60}, "cost: is too large .* 50 levels"),
    ({"define": f"{{{DOUBLING}, b: sin(a10)*cos(a10)}}"}, "define.b: is too large"),
    (
        {"define": f"{{{DOUBLING}}}", **features(*(f"sin({i}*a10)" for i in range(1, 50)))},
        "features: brings the file over the limit",
    ),
    ({"cost": "p**4 + u**2", "policy": "lqr"}, "cost: is not quadratic"),
    ({"cost": "p**2 - 1e-9*v**2 + u**2"}, "cost: is not convex in v"),
    ({"cost": "p*v + u**2"}, "cost: is not convex in [pv]"),
    ({"cost": "p**2"}, r"cost: .* add 0.001\*u\*\*2"),
    ({"cost": "(p - 1/t)**2 + u**2"}, "cost: is not finite at every step"),
    (
        {"cost": "max(t - 5, 0)*p**2 + u**2", "horizon": 99, "policy": "lqr"},
        "cost: has weights that change",
    ),
    ({"cost": "g*p**2 + u**2", "goal": "{g: 1}", "policy": "lqr"}, "cost: has weights that change"),
    (features("p", "v - v"), "features: 'v - v' is always zero"),
    (features("p*v", "v*p"), r"features: 'v\*p' is a duplicate of 'p\*v': remove one"),
    (features("p", "1e-15*p"), "features: .* collinear with 'p'"),
    (features("max(1 - 1e4*(p - 77)**2, 0)", "2*max(1 - 1e4*(p - 77)**2, 0)"), "collinear"),
    (features("1e9*p", "u", "1e-9*v", "p + v"), r"'p \+ v' is collinear with '1e9\*p', '1e-9\*v',"),
    (features("sin(p)**2", "cos(p)**2", "1"), "features: '1' is collinear"),
    (features("max(p, 0)", "min(p, 0)", "p"), "features: 'p' is collinear"),
    (features("sqrt(-1 - p**2)"), "features: are not finite"),
    ({"known": "{p: p, v: v}"}, "known: lists every state"),
    ({"nominal": "{dynamics: {p: p**2}}"}, "nominal.dynamics.p: .* add the missing term"),
    ({"known_entries": "{p: {u*u: 1}}"}, "known_entries.p: the feature .* is not one of"),
    ({"policy": "pid"}, "policy: must be lqr, mpc, or"),
    ({"policy": LAW.replace("-k*p", "k*u")}, "policy.inputs.u: cannot use 'u'"),
    ({"policy": LAW.replace("-k*p", "p")}, "policy.parameters.k: is in no policy input"),
    ({"policy": LAW.replace("1", "[0, 1]")}, "policy.parameters.k: must be a starting value"),
    ({"policy": LAW.replace("1", "{start: 1, max: 0}")}, "k: needs min <= start <= max"),
    ({"policy": LAW, "inputs": "[u, w]"}, "policy.inputs: has no expression for 'w'"),
    ({"angles": ALIASES}, "over the limit of 20 levels or 50,000 values"),
    ({"angles": "&a [*a]"}, "over the limit of 20 levels"),
    ({"angles": "[" * 600}, "20 levels"),
    ({"name": "x" * 300_000}, "over the limit of 256,000 characters"),
]


@pytest.mark.parametrize(("changes", "message"), WRONG, ids=[case[1][:40] for case in WRONG])
def test_a_wrong_file_gets_a_short_message_with_file_key_and_remedy(make, changes, message):
    with pytest.raises(te.TaskError, match=f"^my.yaml: .*{message}") as caught:
        make(**changes)
    assert len(str(caught.value)) < 350
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no `key: value` lines"),
        (b"time,p,v\n0,1,2\n", "holds no `key: value` lines"),
        ("dt: 1".encode("utf-16"), "save it as UTF-8"),
        (b"dt: 1\x00", "save it as UTF-8"),
        (b"start:\n\tp: 1\n", "line 2: .*indented with spaces"),
    ],
)
def test_what_is_no_task_file_is_refused_by_name(tmp_path, content, message):
    (path := tmp_path / "my.yaml").write_bytes(content)
    with pytest.raises(te.TaskError, match=f"my.yaml: .*{message}"):
        te.load_task(path)


def test_a_missing_file_lists_the_builtin_tasks(tmp_path):
    with pytest.raises(te.TaskError, match="did you mean 'drone'"):
        te.load_task("Drone")
    with pytest.raises(te.TaskError, match="check the path"):
        te.load_task(tmp_path)


def radial(count, low, high, width):
    return [f"exp(-((p - {centre})/{width})**2)" for centre in np.linspace(low, high, count)]


@pytest.mark.parametrize(
    "names",
    [
        [f"p**{n}" for n in range(16)],
        [f"p**{i}*v**{j}*u**{k}" for i, j, k in np.ndindex(5, 5, 4)],
        [*radial(100, -5, 5, 0.2), "p", "1"],
        [*radial(20, -1, 1, 0.5), *radial(20, 100, 140, 3), *radial(20, 0.0001, 0.002, 2e-4)],
        ["p", "exp(p)", "exp(2*p)", "exp(-8750/p)", "1"],
        ["u", "clip(u, -1e6, 1e6)", "tanh(u/1e9)", "tanh(1e8*v)", "sign(v)"],
        [*(f"max(p - {knot}, 0)" for knot in range(101_320, 101_330)), "p", "1"],
        [f"max(p - {knot / 10}, 0)" for knot in range(100)],
        ["clip(p, 400, 401)", "clip(p, 402, 403)", "1"],
        ["1e-14*p**2", "1e15*v", "u + 1e9", "1"],
        ["log(p - 5000)", "sqrt(-v)", "1/u"],
    ],
)
def test_independent_features_raise_no_false_alarm(make, names):
    assert make(**features(*names)).feature_names == names


@pytest.mark.parametrize(
    "cost",
    [
        "1e-12*p**2 + 1e12*v**2 + u**2",
        "(0.3*p - 0.7*v + 0.1)**2 + 1e-9*u**2",
        "(0.001*p - 0.007*v + 1e9)**2 + u**2",
        "(p + u)**2",
        "(p - 1e12*sin(t))**2 + u**2",
    ],
)
def test_convex_costs_raise_no_false_alarm(make, cost):
    assert make(cost=cost).design == "lqr"


def test_no_slip_of_the_keyboard_gives_a_traceback():
    pieces = re.findall(r"\w+|\W", (Path(__file__).parents[1] / "data/cart.yaml").read_text())
    slips = ["", "\n", "\t", "null", "[]", "{}", "-1", "0", "nan", "1e999", *"[]{}:,#*&!|>'\"-?%"]
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        changed = list(pieces)
        changed[rng.choice([i for i, piece in enumerate(pieces) if piece != " "])] = rng.choice(
            slips
        )
        try:
            parse_task("".join(changed), "my.yaml")
        except te.TaskError as error:
            assert str(error).startswith("my.yaml: ")
            refused += 1
    assert refused > 100


def test_an_lqr_too_large_for_its_hessian_is_refused_unless_it_is_stationary(make):
    names = [f"x{index}" for index in range(60)]
    keys = {"states": f"[{', '.join(names)}]", "features": f"[u, {', '.join(names)}]"}
    keys |= {"cost": "x0**2 + u**2", "horizon": "5000"}
    with pytest.raises(te.TaskError, match=r"my\.yaml: horizon: .*serve: stationary"):
        make(**keys)
    assert make(**keys, serve="stationary").horizon == 5000

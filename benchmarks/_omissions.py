"""Random one-joint plants, in equations or in MuJoCo, with or without something left unstated."""

import math
from dataclasses import dataclass, replace

import numpy as np
import yaml

from task_explore.records import Array
from task_explore.task.task import Task, parse_task

DT, SUBSTEPS = 0.05, 10
OMISSIONS = ("lag", "resonance", "friction", "backlash", "nonlinear", "glitches", "gusts")


@dataclass(frozen=True)
class Joint:
    """v' = gain force + spring p - damping v + bias. Each later default leaves nothing out."""

    mujoco: bool
    start: float
    horizon: int
    effort: float  # the input's weight in the cost
    power: float
    most_force: float
    fenced: bool  # whether p has limits
    known: bool  # whether the task states how p moves
    gain: float
    spring: float
    damping: float
    bias: float
    noise: float  # of v, each step
    sensors: tuple[float, float]
    lag: float = 0.0  # s
    resonance: float = 0.0  # rad/s, of the load on the motor
    friction: float = 0.0  # as a force
    backlash: float = 0.0  # half the play between motor and load
    gravity: float = 0.0  # v' gains this times sin(2 p)
    drag: float = 0.0  # and loses this times v |v|
    saturation: float = math.inf
    glitches: tuple[float, float] = (0.0, 0.0)  # their chance at each step, and their size
    gusts: tuple[float, float] = (0.0, 1.0)  # their size as a force, and their duration in s

    def task(self) -> Task:
        """The fallback's gains are goal values, so that many tasks share their kernels."""
        push = max(self.spring, 0) + 2 * abs(self.gravity)
        keys = {
            "dt": DT,
            "horizon": self.horizon,
            "states": ["p", "v"],
            "inputs": ["force"],
            "start": {"p": self.start},
            "goal": {"kp": (1.5 * push + 2) / self.gain, "kd": (3 + push**0.5) / self.gain},
            "features": ["p", "v", "force", 1],
            "known": {"p": "p + dt*v"} if self.known else {},
            "cost": f"p**2 + 0.1*v**2 + {self.effort}*force**2",
            "power": self.power,
            "limits": {"force": [-self.most_force, self.most_force]}
            | ({"p": [-2.5, 2.5]} if self.fenced else {}),
            "fallback": {"force": "-kp*p - kd*v"},
        }
        return parse_task(yaml.safe_dump(keys))


def random_joint(seed: int, omission: str | None) -> Joint:
    """One in five is simulated by MuJoCo. A well-described one is linear in what is measured."""
    rng = np.random.default_rng([seed, omission is None])

    def between(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    mujoco, gain, fenced = seed % 5 == 0, between(0.5, 3), rng.random() < 0.25
    spring = rng.choice([0.0, -between(0.5, 10), between(0.3, 3) if fenced else 0.0]).item()
    most = (between(3, 12) + 2 * abs(spring)) / gain
    plain = Joint(
        mujoco=mujoco,
        start=rng.choice([0.0, 0.3, 1.0, 1.0]).item(),
        horizon=int(rng.choice([40, 60])),
        effort=rng.choice([0.001, 0.01, 0.1]).item(),
        power=(most * between(0.2, 0.5)) ** 2,
        most_force=most,
        fenced=fenced,
        known=not mujoco and rng.random() < 0.7,
        gain=gain,
        spring=spring,
        damping=between(0.1, 2),
        bias=rng.uniform(-0.5, 0.5) * (rng.random() < 0.3),
        noise=between(0.002, 0.03),
        sensors=(between(0.0003, 0.005), between(0.001, 0.02)),
    )
    if omission is None:
        return plain
    curved = [{"gravity": between(0.5, 4) * rng.choice([-1, 1]).item()}, {"drag": between(0.2, 2)}]
    curved.append({"saturation": most * rng.uniform(0.2, 0.7)})
    changes = {
        "lag": {"lag": between(0.05, 0.7)},
        "resonance": {"resonance": between(5, 40)},
        "friction": {"friction": most * between(0.02, 0.2)},
        "backlash": {"resonance": 50.0, "backlash": between(0.005, 0.08)},
        "nonlinear": curved[rng.integers(3)],
        "glitches": {"glitches": (between(0.002, 0.05), between(0.05, 2))},
        "gusts": {"gusts": (most * between(0.02, 0.2), between(0.2, 3))},
    }
    return replace(plain, **changes[omission])


class Episodes:
    """Some episodes of a joint abreast. Motor and load each have half the mass."""

    def __init__(self, joint: Joint, count: int, rng: np.random.Generator) -> None:
        self.joint, self._rng = joint, rng
        self.state = np.tile([joint.start, 0.0], (count, 1))
        self._motor, self._force = self.state.copy(), np.zeros(count)
        self._gust = joint.gusts[0] * rng.standard_normal(count)
        self._bodies = _mujoco_bodies(joint, count) if joint.mujoco else None

    def read(self) -> Array:
        """(count, 2), through the sensors."""
        (chance, size), shape = self.joint.glitches, self.state.shape
        wrong = self._rng.random((len(self.state), 1)) < chance
        errors = self.joint.sensors + wrong * size * np.array([0.2, 1.0])
        return self.state + errors * self._rng.standard_normal(shape)

    def step(self, u: Array) -> None:
        """`u` is (count,)."""
        joint, (size, duration) = self.joint, self.joint.gusts
        kept, draws = math.exp(-DT / duration), self._rng.standard_normal((2, len(u)))
        self._gust = kept * self._gust + size * math.sqrt(1 - kept**2) * draws[0]
        u, (p, v) = u.clip(-joint.saturation, joint.saturation), self.state.T
        outside = joint.bias + joint.gain * self._gust + joint.noise / DT * draws[1]
        outside += joint.gravity * np.sin(2 * p) - joint.drag * v * np.abs(v)
        if self._bodies:
            self.state = np.array(
                [body(*each) for body, *each in zip(self._bodies, u, outside, strict=True)]
            )
        elif joint.resonance:
            self._flex(u, outside)
        else:
            self._force += (u - self._force) * (1 - math.exp(-DT / (joint.lag or 1e-9)))
            pushed = joint.gain * self._force + joint.spring * p - joint.damping * v + outside
            p, v = p + DT * v, v + DT * pushed
            v = np.sign(v) * np.maximum(np.abs(v) - DT * joint.gain * joint.friction, 0.0)
            self.state = np.column_stack([p, v])

    def _flex(self, u: Array, outside: Array) -> None:
        joint, h = self.joint, DT / SUBSTEPS
        (p, v), (q, w) = self.state.T, self._motor.T
        for _ in range(SUBSTEPS):
            twist = q - p - (q - p).clip(-joint.backlash, joint.backlash)
            pull = joint.resonance**2 / 2 * twist + 0.1 * joint.resonance * (w - v) * (twist != 0)
            v += h * (pull + 2 * (joint.spring * p - joint.damping * v + outside))
            w += h * (2 * joint.gain * u - pull)
            p += h * v
            q += h * w


def _mujoco_bodies(joint: Joint, count: int) -> list:
    """For each episode, a function from the input and an outside force to the load's state."""
    import mujoco

    link = ""
    if joint.backlash:
        link = f'<joint type="slide" range="{-joint.backlash} {joint.backlash}"/>'
    elif joint.resonance:
        stiffness, damping = joint.resonance**2 / 4, 0.02 * joint.resonance
        link = f'<joint type="slide" stiffness="{stiffness}" damping="{damping}"/>'
    lag = f'dyntype="filterexact" dynprm="{joint.lag}"' if joint.lag else ""
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco><option timestep="{DT / SUBSTEPS}" gravity="0 0 0"/><worldbody><body>
      <joint name="motor" type="slide" stiffness="{-joint.spring}" damping="{joint.damping}"
        frictionloss="{joint.gain * joint.friction}"/>
      <geom size="0.1" mass="0.5" contype="0"/>
      <body>{link}<geom size="0.1" mass="0.5" contype="0"/></body>
    </body></worldbody>
    <actuator><general joint="motor" gainprm="{joint.gain}" {lag}/></actuator></mujoco>""")

    def body():
        data = mujoco.MjData(model)
        data.qpos[0] = joint.start

        def step(u: float, outside: float) -> tuple[float, float]:
            data.ctrl, data.qfrc_applied = u, outside
            mujoco.mj_step(model, data, SUBSTEPS)
            return data.qpos.sum(), data.qvel.sum()

        return step

    return [body() for _ in range(count)]

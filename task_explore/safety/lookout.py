"""What one model says about recovery: its input, and which other inputs leave it time to work."""

from itertools import chain

import numpy as np

from task_explore.model import Model, planning_gram
from task_explore.models.dynamics import covariance_root
from task_explore.records import Array
from task_explore.safety.risk import CLEAR, LANES, look_ahead, plausible_futures
from task_explore.safety.room import Room
from task_explore.safety.steadying import steadying_gains

_AMPLE = CLEAR + 1  # standard deviations: a clearance that leaves something to explore with
_LEAST_CLEAR = 3.0  # standard deviations, where noise leaves recovery itself little more
_LEAST_FREEDOM = 10  # transitions beyond the features, before a model counts
_SLACK = 0.01  # standard deviations by which an input may be worse than recovery
_WIDEST = 1 / 3  # of the room: a deviation beyond which a look ahead says nothing
_OVERHANG = 0.1  # of the room: a recovery that rests on a limit may seem so far beyond it
_MEMORY = 0.75  # of the running mean of the model's errors


class Lookout:
    """`sent` is always the inputs so far, padded to cover the delay.

    Clearances are (steps ahead, 2, n_x): from the lowest and the highest limits, in standard
    deviations. `floor` holds those that an input must leave.
    """

    def __init__(
        self, model: Model, room: Room, x: Array, sent: list[Array], rng: np.random.Generator
    ) -> None:
        task, transitions = model.task, model.dynamics.transitions
        self.model, self._room = model, room
        self._futures = plausible_futures(model, room, rng)
        self._out = np.full((self._futures.most_steps, 4, len(task.states)), np.inf)
        gram = planning_gram(task, model.dynamics.gram)
        self._whitening = np.linalg.inv(covariance_root(gram))
        self._errors = np.zeros(len(task.states))
        self._no_floor = np.full_like(self._out[:, :2], -np.inf)
        self.floor = np.full_like(self._no_floor, CLEAR)
        if not task.fallback and (transitions or task.nominal):
            self._choose_gain(x, sent)
        self.tightest = 0  # the state with the least clearance at the last `floor_beside`
        self.helpless = not (task.fallback or self._futures.gain.any())

        self._admit_path(self._recovering(x, sent))
        ahead = self._recovering(x, sent)
        late = _late_clearance(ahead)
        self.cramped = int(late.argmin()) if late.min() < _AMPLE else None  # under recovery alone
        # A nominal or a prior model has not met this robot yet.
        self.informed = model.episodes > 0 and transitions >= len(task.features) + _LEAST_FREEDOM
        self.trusted = self.informed and self._vouches(x, sent, ahead)
        if self.trusted and self.cramped is not None:
            self._lower_floor(ahead)

    @property
    def surprised(self) -> bool:
        """Whether the last steps have strayed from the model further than noise explains."""
        return bool(self._futures.drift[self.model.task.learned_rows].any())

    def recovery(self, x: Array, step: int, previous: Array) -> Array:
        """The input that brings the robot back."""
        task, gain = self.model.task, self._futures.gain
        with np.errstate(all="ignore"):
            u = task.fallback_input(x, step * task.dt) + gain[:, :-1] @ x + gain[:, -1]
        return task.limit_input(np.where(np.isfinite(u), u, task.trim_input), previous)

    def floor_beside(self, x: Array, step: int, sent: list[Array], recovery: Array) -> Array | None:
        """`floor`, but where recovery itself falls short, an input need only be no worse.

        None if the futures scatter so widely that clearances cannot tell better from worse.
        """
        ahead = self._out[: self._look(x, step, sent, recovery, self._no_floor)]
        clearances, floor = ahead[:, :2], self.floor.copy()
        self.tightest = int(clearances.min(axis=(0, 1)).argmin())
        if not self.trusted:  # even a rough model can tell when a wiggle is far too strong
            floor[:] = -np.inf
            lenient = np.minimum(0.8 * clearances, 1.2 * clearances) - 0.3
            floor[: len(ahead)] = np.minimum(lenient, _LEAST_CLEAR)
            return floor
        short = clearances < floor[: len(ahead)]
        floor[: len(ahead)][short] = clearances[short] - _SLACK
        return floor if self._gathered(ahead) else None

    def passes(self, x: Array, step: int, sent: list[Array], u: Array, floor: Array) -> bool:
        """Whether the clearances after `u` all reach `floor`."""
        return self._look(x, step, sent, u, floor) > 0

    def familiar(self, x: Array, recovery: Array, wanted: Array) -> Array:
        """`wanted`, drawn towards `recovery` until one step outweighs the data in no direction.

        Small inputs can hide an effect that the features or the delay miss. Large ones would not.
        """
        with np.errstate(all="ignore"):
            change = np.subtract(
                *self.model.task.phi(np.array([x, x]), np.array([wanted, recovery]))
            )
            novelty = np.linalg.norm(self._whitening @ change)
        return recovery + (wanted - recovery) / novelty if novelty > 1 else wanted

    def track(self, before: Array, sent: list[Array], x: Array) -> None:
        """Take in a real step. Errors that lean further than noise explains are taken to go on."""
        model = self.model
        with np.errstate(all="ignore"):
            error = x - model.predict(before, sent[-1 - model.delay])
        if np.isfinite(error).all():
            self._errors += (1 - _MEMORY) * (error - self._errors)
            chance = np.sqrt(model.dynamics.noise.diagonal() + model.dynamics.sensor_noise)
            self._futures.drift[:] = self._errors - np.clip(self._errors, -chance, chance)

    def _look(self, x: Array, step: int, sent: list[Array], u: Array, floor: Array) -> int:
        queue = np.array([*sent[len(sent) - self.model.delay :], u])
        return int(look_ahead(self._futures, x, step * self.model.task.dt, queue, floor, self._out))

    def _recovering(self, x: Array, sent: list[Array]) -> Array:
        """All that `look_ahead` finds under recovery alone."""
        steps = self._look(x, 0, sent, self.recovery(x, 0, sent[-1]), self._no_floor)
        return self._out[:steps].copy()

    def _admit_path(self, ahead: Array) -> None:
        """Short episodes never see where recovery comes to rest, yet it must be let go there."""
        limited, near = self._room.limited, self._futures.states[2:4]
        path, spare = ahead[:, 2, limited], 0.2 * self._room.size[limited]
        if np.isfinite(path).all():
            near[0, limited] = np.minimum(near[0, limited], path.min(axis=0) - spare)
            near[1, limited] = np.maximum(near[1, limited], path.max(axis=0) + spare)

    def _choose_gain(self, x: Array, sent: list[Array]) -> None:
        """The firmest law that ends clear of the limits, or else the one that comes nearest."""
        gain, scored = self._futures.gain, []
        for law in chain(steadying_gains(self.model, self._room), [np.zeros_like(gain)]):
            gain[:] = law
            ahead = self._recovering(x, sent)
            if _late_clearance(ahead).min() >= _AMPLE:
                return
            scored.append((self._gaps(ahead[len(ahead) // 3 :], deviations=1).min(), law))
        gain[:] = max(scored, key=lambda pair: pair[0])[1]

    def _vouches(self, x: Array, sent: list[Array], ahead: Array) -> bool:
        """Whether recovery is safe on the model, or in doubt for reasons that data cannot mend."""
        ample = ahead[:, :2].min(axis=1) >= _AMPLE
        if ample.all():
            return True
        if not (self._gathered(ahead) and self._gaps(ahead, deviations=0).min() > -_OVERHANG):
            return False
        futures, matrix = self._futures, self.model.task.basis_matrix(self.model.matrix)
        self._futures = futures._replace(matrices=np.repeat(matrix[..., None], LANES, axis=2))
        certain = self._recovering(x, sent)[: len(ahead)]
        self._futures, steps = futures, len(certain)
        return bool((ample[:steps] | (ahead[:steps, 3] < 1.5 * certain[:, 3])).all())

    def _gathered(self, ahead: Array) -> bool:
        limited = self._room.limited
        return bool((ahead[:, 3, limited] < _WIDEST * self._room.size[limited]).all())

    def _gaps(self, ahead: Array, deviations: float) -> Array:
        """The distances to the limits, less so many deviations, as shares of the room."""
        limited = self._room.limited
        with np.errstate(all="ignore"):
            gaps = (ahead[:, :2, limited] - deviations) * ahead[:, 3:, limited]
            return np.where(np.isnan(gaps), -np.inf, gaps / self._room.size[limited])

    def _lower_floor(self, ahead: Array) -> None:
        """Ask for no more than where recovery comes to rest can give."""
        limited = self._room.limited
        clearances, spreads = ahead[:, :2, limited], ahead[:, 3:, limited]
        with np.errstate(all="ignore"):
            resting = np.nan_to_num(clearances[-1] * spreads[-1] / spreads)
        self.floor[: len(ahead), :, limited] = np.clip(resting - 1, _LEAST_CLEAR, CLEAR)
        self.floor[len(ahead) :] = self.floor[len(ahead) - 1]


def _late_clearance(ahead: Array) -> Array:
    """(n_x,): the least, once recovery has had time to act."""
    return ahead[len(ahead) // 3 :, :2].min(axis=(0, 1))

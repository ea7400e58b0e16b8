"""The functions of one signal whose products are the automatic features."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from task_explore.records import Array


class Kind(NamedTuple):
    text: str  # of {x}, the signal less `centre`, and {w}, the `size`
    function: Callable[[Array, float], Array]
    rarity: float  # how far below a polynomial's its log prior variance is expected to be


KINDS = {
    "power": Kind("{x}**{w}", lambda x, w: x ** int(w), 0.0),
    "sine": Kind("sin({w}*{x})", lambda x, w: np.sin(w * x), 0.0),
    "cosine": Kind("cos({w}*{x})", lambda x, w: np.cos(w * x), 0.0),
    "drag": Kind("{x}*abs({x})", lambda x, w: x * np.abs(x), 1.0),
    "magnitude": Kind("abs({x})", lambda x, w: np.abs(x), 3.0),
    "root": Kind("sqrt(max({x}, {w}))", lambda x, w: np.sqrt(np.maximum(x, w)), 3.0),
    "bounded": Kind("clip({x}, -{w}, {w})", lambda x, w: np.clip(x, -w, w), 0.0),
    "friction": Kind("tanh({x}/{w})", lambda x, w: np.tanh(x / w), 2.0),
    "saturation": Kind("clip({x}, -{w}, {w})", lambda x, w: np.clip(x, -w, w), 4.0),
    "above": Kind("max({x}, 0)", lambda x, w: np.maximum(x, 0.0), 5.0),
    "below": Kind("min({x}, 0)", lambda x, w: np.minimum(x, 0.0), 5.0),
    "step": Kind("tanh({x}/{w})", lambda x, w: np.tanh(x / w), 6.0),
    "hill": Kind("exp(-({x}/{w})**2)", lambda x, w: np.exp(-((x / w) ** 2)), 6.0),
    "cam": Kind("exp(-(sin({x}/2)/{w})**2)", lambda x, w: np.exp(-((np.sin(x / 2) / w) ** 2)), 6.0),
}
SERIES = ("power", "sine", "cosine")  # any smooth function is a sum of their products
MOVABLE = ("above", "below", "step", "hill", "cam")
ALIKE = {"friction": "saturation", "saturation": "friction"}
RESIZABLE = ("friction", "saturation", "step", "hill", "cam")


class Signal(NamedTuple):
    """A state, an input or a rate, and how it ranges over the data."""

    name: str  # an expression
    is_angle: bool
    is_input: bool
    centre: float  # about which it is expanded: zero, unless the data are far from there
    scale: float  # the root mean square about the centre
    low: float
    high: float

    def across(self, count: int) -> Array:
        """Places that are spread over its range."""
        return self.low + (self.high - self.low) * np.linspace(0.1, 0.9, count)

    def rounded(self, place: float) -> float:
        """To a thousandth of the scale or so."""
        return round(float(place), 3 - int(np.floor(np.log10(self.scale) + 0.5))) + 0.0


class Factor(NamedTuple):
    signal: Signal
    kind: str
    centre: float
    size: float  # a power, a harmonic or a width

    def __call__(self, values: Array) -> Array:
        return KINDS[self.kind].function(values - self.centre, self.size)

    @property
    def order(self) -> float:
        """The degree, or its like."""
        return self.size if self.kind in SERIES else 2.0 if self.kind == "drag" else 1.0

    @property
    def text(self) -> str:
        """As a task file would have it."""
        bare = self.signal.name
        if self.centre:
            bare += f" {'-' if self.centre > 0 else '+'} {abs(self.centre):.12g}"
        x = f"({bare})" if " + " in bare or " - " in bare else bare
        pattern = KINDS[self.kind].text
        if self.size == 1:
            pattern = pattern.removesuffix("**{w}").replace("{w}*{x}", "{x}")
        pattern = pattern.replace("({x})", "({bare})").replace("({x},", "({bare},")
        return pattern.format(x=x, bare=bare, w=f"{self.size:.12g}")

    def nearby(self, step: float) -> Iterator["Factor"]:
        """The same shape, moved and resized by about this share of its width."""
        signal = self.signal
        width = self.size if self.kind in RESIZABLE else signal.scale / 2
        for move in (0, -1, 1) if self.kind in MOVABLE else (0,):
            for growth in (0, -1, 1) if self.kind in RESIZABLE else (0,):
                size = np.clip(
                    self.size * np.exp(growth * step), signal.scale / 500, 4 * signal.scale
                )
                yield self._replace(
                    centre=signal.rounded(self.centre + move * step * width),
                    size=significant(size) if growth else self.size,
                )


def significant(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


def describe(name: str, values: Array, is_angle: bool, trim: float | None) -> Signal:
    """The signal with these values. An input has a `trim`.

    Physics is simplest about zero or the trim, if the data come near it.
    """
    low, high, centre = float(values.min()), float(values.max()), trim or 0.0
    signal = Signal(name, is_angle, trim is not None, 0.0, 1.0, low, high)
    if is_angle:
        return signal
    if not 2 * low - high <= centre <= 2 * high - low:
        centre = signal._replace(scale=high - low).rounded(float(np.median(values)))
    return signal._replace(centre=centre, scale=float(np.sqrt(np.mean((values - centre) ** 2))))


def series(signal: Signal, highest: int) -> list[Factor]:
    """Powers, or for an angle harmonics, up to this order."""
    kinds = SERIES[1:] if signal.is_angle else SERIES[:1]
    most = 6 if signal.is_angle else 2 if signal.is_input else 3
    orders = range(1, min(highest, most) + 1)
    return [Factor(signal, kind, signal.centre, order) for order in orders for kind in kinds]


def bounded(signal: Signal) -> Factor:
    """The signal itself as far as the data go, and level beyond."""
    reach = max(signal.high - signal.centre, signal.centre - signal.low)
    return Factor(signal, "bounded", signal.centre, significant(reach))


def shapes(signal: Signal) -> list[Factor]:
    """Drag, friction and saturation about the centre, and the root of what is never negative."""
    if signal.is_angle:
        return []
    if signal.low >= 0 and signal.centre == 0:
        return [Factor(signal, "root", 0.0, significant(signal.scale / 1000, 1))]
    if not signal.across(2)[0] < signal.centre < signal.across(2)[1]:
        return []
    sizes = [("drag", 0.0), ("magnitude", 0.0), ("saturation", 0.4), ("saturation", 1.2)]
    sizes += [("friction", share) for share in (1.0, 0.15, 0.02)[: 1 if signal.is_input else 3]]
    return [Factor(signal, k, signal.centre, significant(s * signal.scale)) for k, s in sizes]


def local_shapes(signal: Signal, places: Array) -> Iterator[Factor]:
    """Kinks, steps and hills at these places. Kinks lie flat towards the centre."""
    for place in places:
        centre = signal.rounded(place % (2 * np.pi) if signal.is_angle else place)
        for share in 0.1, 0.4:
            width = significant(share * signal.scale)
            for kind in ["cam"] if signal.is_angle else ["step", "hill"]:
                yield Factor(signal, kind, centre, width)
        if not signal.is_angle:
            yield Factor(signal, "above" if centre > signal.centre else "below", centre, 0.0)

"""What happened in a run, episode by episode: the stuff of its summary and its report."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from task_explore.records import Episode

if TYPE_CHECKING:
    from task_explore.model import Model


class Effort(NamedTuple):
    """What an episode took. Energies are sums of ((u - trim) / scale)^2."""

    energy: float = 0.0  # of exploration, which the budget bounds
    recovery_energy: float = 0.0  # of the fallback, where it took over near a limit
    reset_energy: float = 0.0  # of driving back to the start, before the episode
    reset_time: float = 0.0  # s


class Point(NamedTuple):
    """A point of the learning curve."""

    episodes: int
    predicted_excess: float
    design_value: float
    true_excess: float = math.nan  # known only in simulation


@dataclass
class History:
    """Episodes with their efforts, and the learning curve, which may have fewer points."""

    episodes: list[Episode] = field(default_factory=list)
    efforts: list[Effort] = field(default_factory=list)
    curve: list[Point] = field(default_factory=list)
    served: Episode | None = None  # an episode of the learned policy
    served_cost: float = math.nan

    def add_episode(self, episode: Episode, effort: Effort) -> None:
        """Note a finished episode."""
        self.episodes.append(episode)
        self.efforts.append(effort)

    def add_model(self, model: "Model", true_excess: float = math.nan) -> Point:
        """Note a model. It takes the place of an earlier one from as many episodes."""
        if self.curve and self.curve[-1].episodes == model.episodes:
            self.curve.pop()
        point = Point(model.episodes, model.predicted_excess, model.design_value, true_excess)
        self.curve.append(point)
        return point

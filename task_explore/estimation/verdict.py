"""The verdict on a model, as it is stored: its level, its reasons and its figures."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict

from task_explore.errors import printable

Level = Literal["informative", "doubtful", "uninformative"]
Sentence = Annotated[str, AfterValidator(printable)]

HEADLINES: dict[Level, str] = {
    "informative": "The policy should cost about what the model expects.",
    "doubtful": "The model is doubtful: settle the points below before you rely on it.",
    "uninformative": "The data are not informative for this task: do not use this model.",
}


class Doubt(NamedTuple):
    """A cause and its remedy. One at the level "informative" is a mere remark."""

    level: Level
    text: str
    about: str = ""  # of several doubts about one thing, only the first is given


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class PredictionError(_Record):
    """Root mean square errors of one state, so many steps ahead; None with no such window."""

    state: Sentence
    steps: int
    seconds: float
    windows: int
    model: float | None
    hold_last: float | None


class Judgement(_Record):
    """The level is that of the worst doubt. Costs are an episode's, and None if not measured."""

    level: Level
    doubts: list[Sentence] = []
    remarks: list[Sentence] = []
    expected_cost: float | None = None
    cost_range: tuple[float, float] | None = None  # 5% and 95% of the plants that fit the data
    added_excess: float = 0.0  # what the model's systematic error costs
    validation: list[PredictionError] = []

    @property
    def headline(self) -> str:
        return HEADLINES[self.level]

    @property
    def notes(self) -> list[str]:
        """All that the user should read."""
        return [self.headline] * (self.level == "uninformative") + self.doubts + self.remarks

    def with_doubts(self, found: Iterable[Doubt]) -> "Judgement":
        """With these too, the worst first."""
        rank, distinct = list(HEADLINES).index, dict[str, Doubt]()
        for doubt in found:
            distinct.setdefault(doubt.about or doubt.text, doubt)
        ordered = sorted(distinct.values(), key=lambda doubt: -rank(doubt.level))
        changes = {
            "level": max([self.level, *(doubt.level for doubt in ordered)], key=rank),
            "doubts": self.doubts + [each.text for each in ordered if rank(each.level)],
            "remarks": self.remarks + [each.text for each in ordered if not rank(each.level)],
        }
        return Judgement.model_validate(dict(self) | changes)

    def for_another_policy(self) -> "Judgement":
        """Without the costs, which hold only for the policy that was judged."""
        return self.model_copy(
            update={"expected_cost": None, "cost_range": None, "added_excess": 0.0}
        )

"""What the reading of the logs has to say against a model fitted to them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from task_explore.estimation.outliers import ACCIDENTS
from task_explore.estimation.verdict import Doubt, Level
from task_explore.logs.tally import Adjustment

# By the kind of adjustment, of which {text} and {value} are filled in.
_DOUBTS: dict[str, tuple[Level, str]] = {
    "contradiction": ("uninformative", "The log contradicts itself or the task: {text}."),
    "disagreement": ("doubtful", "The log's signals disagree: {text}."),
    "timing": (
        "doubtful",
        "The {text}: stamp each message where it is made, or record with a finer clock.",
    ),
    "slow": (
        "doubtful",
        "A state is sampled only every {value:.3g} s, so the model's fastest motion is "
        "interpolation: raise the task's dt to that.",
    ),
    "beyond_limits": (
        "doubtful",
        "The {text}: the log does not show whether the robot clipped them. Record commands of "
        "several sizes, or correct `limits`.",
    ),
    "unstated_saturation": (
        "doubtful",
        "The {text}. The model holds only inside that range: give it as the task's `limits`.",
    ),
}


def reading_doubts(adjustments: Sequence[Adjustment], transitions: int) -> Iterator[Doubt]:
    """Each contradiction, and one doubt for each other kind of fault."""
    rejected = sum(each.amount for each in adjustments if each.kind in ("spike", "jump"))
    if rejected > max(ACCIDENTS * transitions, 5):
        yield Doubt(
            "doubtful",
            f"{rejected} spikes and jumps were left out, too many to be accidents: a sensor is "
            "faulty, or a feature is missing.",
        )
    elif rejected:
        text = f"Outliers were left out of the fit ({rejected} spikes or jumps): if they recur, "
        yield Doubt("informative", text + "check the sensor, since the policy will react to them.")
    several = len({each.log for each in adjustments}) > 1
    for each in adjustments:
        if each.kind in _DOUBTS:
            level, template = _DOUBTS[each.kind]
            text = f"{Path(each.log).name}: " * several + template.format(**each._asdict())
            own = [] if each.kind in ("contradiction", "disagreement") else [each.kind]
            first, *others = own or dict.fromkeys(re.findall(r"known\.\w+", each.text)) or [""]
            yield Doubt(level, text, first)
            # These take the place of the verdict's own doubts on the same equations.
            yield from (Doubt(level, f"The same fault breaks {name}.", name) for name in others)

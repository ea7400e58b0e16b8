"""A run's summary in words, the same in the terminal and in the report."""

import math
from typing import Any

from task_explore.reports.page import as_text

Summary = dict[str, Any]

_ROBOT_TIMES = ("exploration_time", "reset_time", "trial_time")
HELD_OUT = (
    "Root mean square error of the model / of holding the last value. Each quarter of the data is "
    "predicted by the model without that quarter."
)


def count(number: int, thing: str) -> str:
    """`1 episode`, `2 episodes`."""
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def _is_known(value: float | None) -> bool:
    """summary.json has null where a summary in memory has NaN."""
    return value is not None and not math.isnan(value)


def duration(seconds: float) -> str:
    """In a unit that suits it."""
    if seconds < 600:
        return f"{as_text(seconds, 3)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _trial(trial: dict[str, Any]) -> str:
    keys = ("cost", "expected", "fallback")
    found = (f"{key} {as_text(trial[key], 3)}" for key in keys if _is_known(trial[key]))
    return f"{'passed' if trial['passed'] else 'failed'}: {', '.join(found)}"


def figures(summary: Summary) -> dict[str, str]:
    """The headline figures that this run has, by label."""
    costs = {
        "Predicted excess cost": summary["predicted_excess"],
        "True excess cost": summary["true_excess"],
        "Expected episode cost": summary["expected_cost"],
        "Served episode's cost": summary["served_cost"],
    }
    return {
        "Episodes": f"{summary['episodes']:,}",
        "Robot time": duration(sum(summary.get(key, 0) for key in _ROBOT_TIMES)),
        **({"Trial": _trial(summary["trials"][-1])} if summary.get("trials") else {}),
        **({"Input delay": count(summary["delay"], "step")} if summary["delay"] else {}),
        **{label: as_text(cost, 3) for label, cost in costs.items() if _is_known(cost)},
    }


def effort(summary: Summary) -> dict[str, str]:
    """Where the energy went. The fallback and the resets are no part of the budget."""
    share = summary["energy"] / (summary["budget"] or math.inf)
    found = {"Exploration energy": f"{as_text(summary['energy'])} ({share:.0%} of the budget)"}
    if summary["recovery_energy"]:
        found["Fallback energy"] = f"{as_text(summary['recovery_energy'])}, near the limits"
    if summary["reset_time"]:
        spent = duration(summary["reset_time"])
        found["Reset energy"] = f"{as_text(summary['reset_energy'])}, in {spent}"
    return found


def verdict(summary: Summary) -> str:
    """The level, and what it means."""
    return f"Verdict: {summary['verdict']}. {summary['headline']}"


def doubts(summary: Summary) -> list[str]:
    """What the run itself gives cause to doubt, beside the model's verdict."""
    found = []
    served, expected = summary["served_cost"], summary["expected_cost"]
    if _is_known(served) and _is_known(expected) and served > 10 * expected > 0:
        found.append(
            "The learned policy cost over ten times what the model expects when it was tried, so "
            "the model is wrong where the policy goes: check `features`, and explore for longer."
        )
    if summary["steps_outside_limits"]:
        found.append(
            f"The measured state was outside `limits` at "
            f"{count(summary['steps_outside_limits'], 'step')}: check that `fallback` holds the "
            "robot, and that the inputs deliver all that their `limits` allow."
        )
    if summary["status"] in ("interrupted", "failed"):
        how = "was interrupted" if summary["status"] == "interrupted" else "failed"
        found.append(f"The run {how}. Its finished episodes are kept, and it can be resumed.")
    return found


def outlook(summary: Summary) -> str:
    """What more episodes would bring."""
    target, needed = as_text(summary["target_excess"], 3), summary["episodes_needed"]
    if summary["status"] == "target reached":
        return f"The predicted excess cost has reached the target of {target}."
    if not needed:
        return ""
    return f"An excess cost of {target} would take about {count(needed, 'more episode')}."

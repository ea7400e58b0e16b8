"""A model's verdict and figures, as every summary.json has them."""

from typing import Any

from task_explore.estimation.verdict import Judgement
from task_explore.model import Model


def verdict_summary(model: Model) -> dict[str, Any]:
    """docs/verdict.md describes each key."""
    judgement = model.judgement or Judgement(level=model.verdict, doubts=model.notes)
    return {
        "verdict": model.verdict,
        "headline": judgement.headline,
        **judgement.model_dump(exclude={"level"}),
        "expected_cost": model.expected_cost,
        "predicted_excess": model.predicted_excess,
        "design_value": model.design_value,
        "stabilising": model.stabilising,
        "notes": list(model.notes),
    }

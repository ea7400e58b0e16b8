"""A fit in figures: what summary.json holds, and the report and the terminal both show."""

from typing import Any

from task_explore.analysis.fitting import Fit, Method
from task_explore.analysis.preparation import Prepared
from task_explore.estimation.estimator import DEFAULT_ESTIMATOR
from task_explore.estimation.validation import HORIZONS
from task_explore.judging.summary import verdict_summary

_NINETY_PERCENT = 1.645  # standard errors


def summarise(result: Fit, data: Prepared, method: Method) -> dict[str, Any]:
    """The content of summary.json; docs/logs.md describes each key."""
    model, checks, task = result.model, result.checks, result.model.task
    reach = _NINETY_PERCENT * model.standard_errors
    return {
        "task": task.name,
        "command": "fit",
        "backend": "log",
        "logs": [str(path) for path in data.logs],
        "episodes": model.episodes,
        "transitions": model.dynamics.transitions,
        **verdict_summary(model),
        "estimator": method.estimator or DEFAULT_ESTIMATOR,
        "seed": method.seed,
        "refined": checks.refined,
        "delay": model.delay,
        "delay_seconds": model.delay * task.dt,
        "responses": [each._asdict() for each in result.responses],
        "cleaning": [each._asdict() for each in data.adjustments],
        "validation_on_other_logs": checks.other_logs
        and [each.model_dump() for each in checks.other_logs.table(task)],
        "residuals": [each._asdict() | {"white": each.is_noise} for each in checks.residuals],
        "inputs": [each._asdict() for each in checks.inputs],
        "intervals": {"low": model.matrix - reach, "high": model.matrix + reach},
    }


def response_text(response: dict[str, Any]) -> str:
    """One entry of `responses` as a sentence."""
    low, high = response["gain_interval"]
    return (
        f"{response['state']} follows {response['input']} with a steady gain of "
        f"{response['gain']:.3g} ({low:.3g} to {high:.3g}) and a lag of {response['lag']:.3g} s."
    )


def error_table(errors: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of `validation`: one row a state, the model before hold-last."""
    header = [f"{each['steps']} ({each['seconds']:g} s)" for each in errors[: len(HORIZONS)]]
    rows: dict[str, list[str]] = {}
    for each in errors:
        text = f"{each['model']:.3g} / {each['hold_last']:.3g}" if each["windows"] else "-"
        rows.setdefault(each["state"], [each["state"]]).append(text)
    return ["steps ahead", *header], list(rows.values())

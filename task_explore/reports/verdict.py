"""The verdict at the top of a report, the same for a run and for a fit."""

from task_explore.reports import wording
from task_explore.reports.page import Page, as_text

_TONES = {"informative": "good", "doubtful": "warning", "uninformative": "bad"}


def add_verdict(page: Page, summary: wording.Summary) -> None:
    """The headline, each doubt, and the remarks."""
    page.note(wording.verdict(summary), _TONES[summary["verdict"]])
    for doubt in summary["doubts"]:
        page.note(doubt, "warning")
    for remark in summary["remarks"]:
        page.text(remark)
    if summary["cost_range"]:
        low, high = (as_text(cost, 3) for cost in summary["cost_range"])
        page.text(
            f"On nine in ten of the plants that fit the data, its mean cost is {low} to {high}."
        )

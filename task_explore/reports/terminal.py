"""The terminal during and after a run. Names from users' files are never read as markup."""

import time
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

from task_explore import errors
from task_explore.files import REPORT
from task_explore.reports import wording
from task_explore.reports.page import as_text
from task_explore.runtime.history import Point

_LOG_INTERVAL = 5.0  # s between lines, where the output is no terminal


class Display:
    """A bar on a terminal; in a log file, a line now and then. Use it in a `with` block."""

    def __init__(self, title: str, total: int | None) -> None:
        self._title, self._total = errors.shorten(title, 24), total
        self._console = Console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.description}", style="bold", markup=False),
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=5,
            disable=not self._console.is_interactive,
        )
        self._row = self._bar.add_task(self._title, total=total, text="")
        self._logged = -_LOG_INTERVAL

    def show(self, done: int, text: str = "") -> None:
        """Say that `done` episodes are finished, and how things stand."""
        text = printable(text)
        self._bar.update(self._row, completed=done, text=text)
        if self._bar.disable and time.monotonic() - self._logged >= _LOG_INTERVAL:
            self._logged = time.monotonic()
            total = "" if self._total is None else f"/{self._total}"
            self._console.print(Text(f"{self._title}: {done}{total} {text}"), soft_wrap=True)

    def __enter__(self) -> "Display":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()


def progress_text(point: Point) -> str:
    """What stands beside the bar."""
    return f"predicted excess cost {as_text(point.predicted_excess, 3)}"


def print_summary(summary: dict[str, Any], folder: Path) -> None:
    """The closing lines of `run` and `launch`."""
    console = Console(soft_wrap=True)

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style=style))

    how = ", ".join(str(summary[key]) for key in ("explorer", "estimator", "backend"))
    say(f"{summary['task']}: {summary['status']} ({how}, seed {summary['seed']})", "bold")
    figures = wording.figures(summary) | wording.effort(summary)
    for label, text in figures.items():
        say(f"  {label:{max(map(len, figures))}}  {text}")
    for doubt in wording.doubts(summary):
        say(doubt, "yellow")
    if outlook := wording.outlook(summary):
        say(outlook)
    say(f"Model, summary and report: {folder / REPORT}")


def printable(text: str) -> str:
    """Lines of users' text, with control characters written out."""
    return "\n".join(map(errors.printable, text.split("\n")))

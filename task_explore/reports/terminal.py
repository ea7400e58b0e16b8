"""The terminal during and after a run. Names from users' files are never read as markup."""

import time
from collections.abc import Sequence

from rich import progress
from rich.console import Console
from rich.text import Text

from task_explore import errors

STARTING = "starting; a task's first run compiles its planner"
_LOG_INTERVAL = 5.0  # s between lines, where the output is no terminal


class Display:
    """A bar on a terminal; in a log file, a line now and then. `close` takes the bar away."""

    def __init__(self, title: str, total: int | None) -> None:
        self._title, self._total = errors.shorten(title, 24), total
        console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", style="bold", markup=False),
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[text]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=5,
            disable=not console.is_interactive,
        )
        self._row = self._bar.add_task(self._title, total=total, text="")
        self._logged = -_LOG_INTERVAL

    def show(self, done: int, text: str = "") -> None:
        """Say that `done` episodes are finished, and how things stand."""
        self._bar.update(self._row, completed=done, text=printable(text))
        self._bar.start()
        if self._bar.disable and time.monotonic() - self._logged >= _LOG_INTERVAL:
            self._logged = time.monotonic()
            total = "" if self._total is None else f"/{self._total}"
            say(f"{self._title}: {done}{total} {text}", stderr=True)

    def close(self) -> None:
        self._bar.live.stop()
        self._bar.disable = True


def say(*lines: str, style: str = "", stderr: bool = False) -> None:
    """Print each line that is not empty."""
    for line in filter(None, lines):
        Console(soft_wrap=True, stderr=stderr).print(Text(printable(line), style=style))


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1) -> None:
    """The first `names` columns to the left, and numbers to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    layout = "".join(f"  {{:{'<' if i < names else '>'}{width}}}" for i, width in enumerate(widths))
    say(*(layout.format(*row) for row in (header, *rows)))


def printable(text: str) -> str:
    """Lines of users' text, with control characters written out."""
    return "\n".join(map(errors.printable, text.split("\n")))

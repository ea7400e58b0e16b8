"""`task-explore inspect`: the signals in a log, and a draft of a task file for them."""

import math
from pathlib import Path
from typing import Annotated

import typer

from task_explore.errors import DataError, UsageError, shorten

Messages = Annotated[
    list[Path] | None,
    typer.Option(help="A folder with the .msg files of types that a bag does not define."),
]


def command(
    log: Annotated[Path, typer.Argument(help="A bag or a CSV file.")],
    out: Annotated[Path | None, typer.Option(help="Write the draft to this new file.")] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(help="A column, or TOPIC.FIELD, that is a state. May be repeated."),
    ] = None,
    command_input: Annotated[
        list[str] | None, typer.Option("--input", help="Likewise for an input.")
    ] = None,
    messages: Messages = None,
) -> None:
    """List the signals in a log, and draft a task file for them."""
    from task_explore.analysis.draft import draft
    from task_explore.files import write_atomically
    from task_explore.logs.sources import find_logs
    from task_explore.logs.survey import survey
    from task_explore.logs.tally import Tally
    from task_explore.reports.terminal import say, say_table

    if out and out.exists():
        raise UsageError(f"{out} exists, and is never overwritten: give another --out")
    path, *others = find_logs([log])
    if others:
        raise UsageError(f"{log} holds {len(others) + 1} logs: give one, such as {path}")
    tally = Tally(str(path))
    sources = survey(path, tally, messages or ())
    for source in sources:
        rate = f", {1 / source.period:.3g} Hz" if math.isfinite(source.period) else ""
        name = path.name if source.type == "table" else source.name
        say(f"{name}  ({source.type}, {source.samples} samples{rate})  {source.remark}".rstrip())
        varying = [each for each in source.signals if each.high > each.low]
        if varying:
            rows = [[s.name, *(f"{v:.6g}" for v in (s.low, s.middle, s.high))] for s in varying]
            say_table(["", "least", "median", "most"], rows)
        if constant := [each.name for each in source.signals if each.high == each.low]:
            say(f"  constant: {shorten(', '.join(constant), 600)}")
    for each in tally.found:
        say(f"{each.amount:8}  {each.text}")
    try:
        text = draft(path.stem, sources, state or (), command_input or ())
    except DataError as error:
        if out or state or command_input:
            raise
        say(f"\nNo draft: {error}")
        return
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, text)
        say(f"\nDrafted {out}. Edit it, then: task-explore fit {out} {log}")
    else:
        say(f"\n{text}")

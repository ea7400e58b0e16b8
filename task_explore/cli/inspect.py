"""`task-explore inspect`: the signals in a log, and a draft of a task file for them."""

import math
from pathlib import Path
from typing import Annotated

import typer

from task_explore.errors import TaskExploreError, UsageError, not_one_of, shorten

Messages = Annotated[
    list[Path] | None,
    typer.Option(help="A folder with the .msg files of types that a bag does not define."),
]


def command(
    logs: Annotated[list[Path], typer.Argument(help="A log, or the CSV files of its topics.")],
    out: Annotated[Path | None, typer.Option(help="Write the draft to this new file.")] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(help="A column, or TOPIC.FIELD, that is a state. May be repeated."),
    ] = None,
    command_input: Annotated[
        list[str] | None, typer.Option("--input", help="Likewise for an input.")
    ] = None,
    time: Annotated[str | None, typer.Option(help="A CSV file's column of time.")] = None,
    time_unit: Annotated[str | None, typer.Option(help="Its unit: s, ms, us or ns.")] = None,
    messages: Messages = None,
) -> None:
    """List the signals in a log, and draft a task file for them."""
    from task_explore.analysis.draft import draft
    from task_explore.analysis.preparation import prepare
    from task_explore.files import write_atomically
    from task_explore.logs.sources import AUTOPILOTS, find_logs, storage_files
    from task_explore.logs.survey import survey
    from task_explore.logs.tally import Tally
    from task_explore.reports.terminal import say, say_table
    from task_explore.task.log import TIME_UNITS
    from task_explore.task.task import parse_task

    if out and out.exists():
        raise UsageError(f"{out} exists, and is never overwritten: give another --out")
    if time_unit not in (None, *TIME_UNITS):
        raise UsageError(f"--time-unit {not_one_of(time_unit, TIME_UNITS)}")
    paths, given = find_logs(logs), " ".join(map(str, logs))
    if paths[1:] and any(
        storage_files(path) or path.suffix.lower() in AUTOPILOTS for path in paths
    ):
        raise UsageError(f"{given} holds {len(paths)} logs: give one, such as {paths[0]}")
    tally = Tally(given)
    sources = survey(paths, tally, messages or (), time, time_unit)
    for source in sources:
        rate = f", {1 / source.period:.3g} Hz" if math.isfinite(source.period) else ""
        about = f"({source.type}, {source.samples} samples{rate})  {source.remark}"
        say(f"{source.name}  {about}".rstrip())
        varying = [each for each in source.signals if each.high > each.low]
        if varying:
            rows = [[s.name, *(f"{v:.6g}" for v in (s.low, s.middle, s.high))] for s in varying]
            say_table(["", "least", "median", "most"], rows)
        if constant := [each.name for each in source.signals if each.high == each.low]:
            say(f"  constant: {shorten(', '.join(constant), 600)}")
    for each in tally.found:
        say(f"{each.amount:8}  {each.text}")
    try:
        text = draft(logs[0].resolve().stem, sources, state or (), command_input or ())
        found = prepare(
            parse_task(text, "the draft"), paths, messages or ()
        )  # so it is known to fit
    except TaskExploreError as error:
        if out or state or command_input:
            raise
        say(f"\nNo draft: {error}")
        return
    for each in found.adjustments:
        if each.kind in ("contradiction", "disagreement", "timing"):
            say(f"  ! {each.text}")
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, text)
        say(f"\nDrafted {out}. Edit it, then: task-explore fit {out} {given}")
    else:
        say(f"\n{text}")

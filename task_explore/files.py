"""Stored results: their names, atomic writes, and JSON that carries its format's version."""

import json
import os
from pathlib import Path
from typing import Any

from task_explore.errors import DataError, shorten

SETTINGS, PRIOR = "settings.json", "prior.json"
MODEL, SUMMARY, REPORT = "model.json", "summary.json", "report.html"
EPISODES, BAG, POLICY, TRIALS = "episodes.jsonl", "bag", "policy.json", "trials"
FLIGHTS = "flights.jsonl"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step: a crash or a full disk leaves the earlier file whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        # The user knows of no draft.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def dump_document(kind: str, version: int, body: dict[str, Any], indent: int | None = None) -> str:
    """Strict JSON, headed by its format's name and version."""
    document = {"format": f"task_explore/{kind}", "version": version, **body}
    return json.dumps(document, indent=indent, allow_nan=False) + "\n"


def parse_document(text: str | bytes, kind: str, version: int, origin: object) -> dict[str, Any]:
    """What `dump_document` wrote, if it is of this kind and no newer than `version`."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{origin}: not a {kind} file, or a damaged one ({error})") from None
    if not isinstance(document, dict) or document.get("format") != f"task_explore/{kind}":
        raise DataError(f"{origin}: not a {kind} file written by task_explore")
    stored = document.get("version")
    if stored is True or stored not in range(1, version + 1):
        newer = isinstance(stored, int | float) and stored > version
        raise DataError(
            f"{origin}: has {kind} format version {shorten(repr(stored))}, and this release reads "
            f"up to {version}: {'upgrade task_explore' if newer else 'the file is damaged'}"
        )
    return document

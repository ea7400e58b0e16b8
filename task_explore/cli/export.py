"""`task-explore export`: a model and its policy as plain arrays, as C, or for CasADi."""

from pathlib import Path
from typing import Annotated

import typer

from task_explore.errors import UsageError, printable

# The name of the files, unless --out gives one, and their suffixes.
_FORMS = {
    "plain": ("export", ".json", ".npz"),
    "c": ("model", ".h", ".c"),
    "casadi": ("model", ".casadi"),
}


def command(
    model: Annotated[Path, typer.Argument(help="A model.json, or the folder that holds one.")],
    out: Annotated[
        Path | None,
        typer.Option(
            help="A folder, or a new .json, .npz, .c or .casadi file; else beside the model."
        ),
    ] = None,
    c: Annotated[bool, typer.Option("--c", help="Write C99: a source and its header.")] = False,
    casadi: Annotated[
        bool, typer.Option("--casadi", help="Write the model as a CasADi function.")
    ] = False,
) -> None:
    """Write a model and its policy for other programs; as JSON and NumPy files by default."""
    from task_explore.analysis.export import c_code, law, plain, systems
    from task_explore.files import write_atomically
    from task_explore.model import load_model

    asked = [form for form, wanted in {"c": c, "casadi": casadi}.items() if wanted]
    form, targets = _targets(out or (model if model.is_dir() else model.parent), asked)
    fitted = load_model(model)
    contents: dict[str, str | bytes]
    left = law.left_behind(fitted)
    if form == "c":
        files = c_code.to_c(fitted, targets[0].stem)
        contents = {Path(name).suffix: text for name, text in files.items()}
        left = c_code.left_out_of_c(fitted)
    elif form == "casadi":
        contents = {".casadi": systems.casadi_file(fitted)}
        left = ["All but the model's step: the cost, the limits and the policy."]
    else:
        entries = plain.exported(fitted)
        contents = {".json": plain.as_json(entries), ".npz": plain.as_npz(entries)}
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, contents[target.suffix.lower()])
        typer.echo(f"Wrote {target}")
    lines = [f"The model's verdict: {fitted.verdict}", *(f"- {note}" for note in fitted.notes)]
    for line in [*lines, "Left behind:", *(f"- {sentence}" for sentence in left)]:
        typer.echo(printable(line))


def _targets(out: Path, asked: list[str]) -> tuple[str, list[Path]]:
    """The form that the options and the suffix of `out` agree on, and its new files."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    named = [form for form, (_, *suffixes) in _FORMS.items() if suffix in suffixes]
    if suffix and not named:
        raise UsageError(f"--out {out}: give a folder, or a .json, .npz, .c or .casadi file")
    form, *others = {*asked, *named} or {"plain"}
    if others:
        raise UsageError("--c, --casadi and the suffix of --out ask for different forms: give one")
    stem, *suffixes = _FORMS[form]
    targets = [out] if suffix else [out / f"{stem}{each}" for each in suffixes]
    if suffix and form == "c":
        targets = [out.with_suffix(each) for each in suffixes]
    for target in targets:
        if target.exists():
            raise UsageError(f"{target} exists, and is never overwritten: give another --out")
    return form, targets

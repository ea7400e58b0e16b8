"""`task-explore fit`: a model, a policy and a report from bags or CSV files."""

from pathlib import Path
from typing import Annotated, Any

import typer

from task_explore.cli.inspect import Messages
from task_explore.cli.run import Out, TaskName

_COLOURS = {"informative": "green", "doubtful": "yellow", "uninformative": "red"}
_SHOWN_ADJUSTMENTS = 20


def command(
    task: TaskName,
    logs: Annotated[list[Path], typer.Argument(help="Bags, CSV files, or folders of them.")],
    out: Out = None,
    validate: Annotated[
        list[Path] | None, typer.Option(help="A log to predict and not to fit. May be repeated.")
    ] = None,
    estimator: Annotated[
        str | None, typer.Option(help="least_squares or sparse. A run's own bag has its own.")
    ] = None,
    prior: Annotated[Path | None, typer.Option(help="A model.json to start from.")] = None,
    refine: Annotated[
        bool | None,
        typer.Option(
            help="Fit the error many steps ahead. By default, where held-out steps gain by it.",
            show_default=False,
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="For the policy search.")] = None,
    messages: Messages = None,
) -> None:
    """Fit a model and a policy to recorded logs, and say how far to trust them.

    The exit status is 0 whenever a model is written: read the verdict.
    """
    from task_explore.analysis.experiment import next_experiment
    from task_explore.analysis.fitting import Method, conclude, estimate
    from task_explore.analysis.preparation import prepare
    from task_explore.analysis.summary import summarise
    from task_explore.analyst import Analyst
    from task_explore.files import MODEL
    from task_explore.model import Model, load_model
    from task_explore.runtime.results import Results, Settings, save_summary
    from task_explore.task.task import load_task

    loaded = load_task(task)
    earlier = load_model(prior) if prior else None
    Analyst(loaded, estimator, prior=earlier)  # refuses wrong options before a long log is read
    settings = Settings(command="fit", backend="log", task=loaded.source)
    with Results.create(out, loaded.name, settings, earlier) as results:
        data = prepare(loaded, logs, messages or ())
        other = prepare(loaded, validate, messages or ()) if validate else None
        ran = data.settings or {}
        if earlier is None and ran.get("prior"):
            earlier = Model.from_json(ran["prior"])
        chosen: dict[str, Any] = {
            "estimator": estimator or ran.get("estimator"),
            "seed": ran.get("seed", 0) if seed is None else seed,
        }
        results.save_settings(settings.model_copy(update=chosen))
        method = Method(**chosen, prior=earlier, refine=refine)
        found = estimate(loaded, data, method, other)
        # Long logs make room for the libraries that the Hessian and the report load.
        data, other = data._replace(episodes=[]), None
        result = conclude(loaded, found, data.adjustments, method)
        summary = summarise(result, data, method)
        result.model.save(results.folder / MODEL)
        save_summary(results.folder, summary)

        from task_explore.reports.fit import write_report

        write_report(results.folder, result, summary, next_experiment(result.model, method.seed))
    _show(summary, results.folder)


def _show(summary: dict[str, Any], folder: Path) -> None:
    from task_explore.analysis.summary import error_table, response_text
    from task_explore.reports.terminal import say, say_table

    found = summary["cleaning"]
    for each in found[:_SHOWN_ADJUSTMENTS]:
        where = f"{Path(each['log']).name}: " if len(summary["logs"]) > 1 else ""
        say(f"{each['amount']:8}  {where}{each['text']}")
    if len(found) > _SHOWN_ADJUSTMENTS:
        say(f"  and {len(found) - _SHOWN_ADJUSTMENTS} more in the report")
    how = ", refined on multi-step error" if summary["refined"] else ""
    say(
        f"Fitted {summary['transitions']} steps{how}. The input delay is {summary['delay']} steps "
        f"({summary['delay_seconds']:.3g} s)."
    )
    for response in summary["responses"]:
        say(response_text(response))
    for key, where in ("validation", "held-out steps"), ("validation_on_other_logs", "other logs"):
        if summary[key]:
            say(f"\nError (rms) on {where}, model / holding the last value:")
            say_table(*error_table(summary[key]))
    verdict = f"\nVerdict: {summary['verdict']}. {summary['headline']}"
    say(verdict, style=f"bold {_COLOURS[summary['verdict']]}")
    for doubt in summary["doubts"]:
        say(f"  ! {doubt}")
    for remark in summary["remarks"]:
        say(f"  - {remark}")
    say(f"\nModel, summary, next experiment and report: {folder / 'report.html'}")

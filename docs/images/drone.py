"""Draw drone.png, the README's picture: `python docs/images/drone.py`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from task_explore import load_model, load_task
from task_explore.reports.model import draw_entries
from task_explore.reports.plots import panels, render
from task_explore.reports.run import draw_curve, write_results
from task_explore.runtime.options import Options
from task_explore.runtime.run_folder import open_run
from task_explore.trials.session import ScoredRun, simulate_run

task = load_task("drone")
with TemporaryDirectory() as name, open_run("run", task, Options(out=name)) as results:
    run = ScoredRun(results.folder, task)
    simulate_run(run, False, lambda point: None, write_results)
    model = load_model(results.folder)

with panels(3, height=3.5) as (figure, (curve, share, value)):
    curve.get_gridspec().set_width_ratios([1.5, 0.9, 1.0])
    draw_curve(curve, [*run.curve.values()], None)
    draw_entries(share, value, model)
    curve.set_title("Excess cost of the drone's learned policy")
    share.set_title("Which entries of A matter")
    Path(__file__).with_suffix(".png").write_bytes(render(figure, "png"))

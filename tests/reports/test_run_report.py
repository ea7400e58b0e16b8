"""The report of a run, opened from its file in a real browser."""

import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import task_explore as te
from task_explore.plants.world import load_world
from task_explore.reports.model import rounded
from task_explore.reports.page import Cell, Page, as_text
from task_explore.reports.run import print_summary, write_results
from task_explore.reports.terminal import Display
from task_explore.reports.wording import doubts
from task_explore.runtime.options import Options
from task_explore.runtime.run_folder import open_run
from task_explore.task.task import parse_task
from task_explore.trials.session import ScoredRun, simulate_run

NAME = r"</title><b id=mine>R&D</b> $\frac$ [bold red]"
MARKUP = {"b", "script", "img", "link", "iframe", "a"}


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.addresses = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for key, value in attributes if key.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    source = te.load_task("drone").source.replace("name: drone", f"name: '{NAME}'")
    task = parse_task(source + "\n# </pre><b>a comment</b>")
    with open_run("run", task, Options(out=str(folder), episodes=4, world="drone")):
        return folder, simulate_run(ScoredRun(folder, task), False, print, write_results)[0]


def test_the_report_works_offline_in_chromium_and_names_stay_text(result, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not installed")
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    options += f" disable-component-update disable-sync user-data-dir={tmp_path} dump-dom"
    flags = [f"--{option}" for option in options.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, "--enable-logging=stderr", (result[0] / "report.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True)
    document = Document(shown.stdout)
    assert ":CONSOLE" not in shown.stderr  # where a blocked request or a broken drawing would be
    assert document.texts.count(NAME) == 2 and not MARKUP & set(document.tags)
    assert all(address.startswith("#") for address in document.addresses)
    assert document.tags.count("svg") == 3
    assert {"Excess cost", "az (input)", "Estimate, with its 90% interval"} <= set(document.texts)


def test_the_report_shows_the_model_that_was_saved(result):
    folder, summary = result
    model, texts = te.load_model(folder), Document((folder / "report.html").read_text()).texts
    value, error = rounded(model.matrix[5, -1], model.standard_errors[5, -1])
    assert f"|{value}|± {error}|" in "|".join(texts)
    row, column = divmod(model.importance.argmax(), len(model.feature_names))
    first = next(text for text in texts if re.fullmatch(r"\w+ ← \w+", text))
    assert first == f"{model.learned_states[row]} ← {model.feature_names[column]}"
    assert as_text(summary["true_excess"], 3) in texts
    assert load_world(te.load_task("drone")).source.strip() in texts


def test_the_terminal_shows_names_as_text(result, capsys):
    Display("[/x]\x1b[2J", 4).show(1, "[/y]\a")
    print_summary(result[1], result[0])
    output = capsys.readouterr()
    assert NAME in output.out and r"[/x]\x1b[2J: 1/4 [/y]\x07" in output.err


def test_doubts_name_a_policy_that_fails_in_practice_and_broken_limits(result):
    summary = result[1]
    assert doubts(summary) == []
    assert "model is wrong" in doubts(summary | {"served_cost": 1e9})[0]
    assert "outside `limits` at 1 step:" in doubts(summary | {"steps_outside_limits": 1})[0]


def test_every_part_of_a_page_escapes():
    page = Page(NAME, NAME)
    page.section(NAME, NAME)
    page.note(NAME, '"><b>')
    page.facts({NAME: NAME})
    page.table([NAME, NAME], [[NAME, Cell(NAME, NAME, 0.5)]])
    page.listing(NAME, NAME)
    with page.plot(NAME) as (axes,):
        axes.semilogy([1, 1e6], label=NAME)
        axes.legend()
    document = Document(page.html())
    assert document.texts.count(NAME) == 17 and not MARKUP & set(document.tags)
    assert "10000" in document.texts


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [(0.123456, 0.0123, "0.123"), (-3e-18, 4e-4, "0"), (1234.5, 120, "1230"), (0.25, 0, "0.25")],
)
def test_entries_keep_the_digits_that_their_errors_allow(value, error, shown):
    assert rounded(value, error)[0] == shown

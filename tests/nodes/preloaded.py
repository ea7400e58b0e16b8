"""Runs `python -m task_explore...` in a fork of a server that has imported the libraries already.

Imports are two thirds of a short graph's processor time. The processes are as real as ever: they
have their own ids, signals, exit statuses and DDS participants. A test of what depends on a new
interpreter sets `lab.fresh`.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from importlib import import_module
from multiprocessing import forkserver
from pathlib import Path
from types import SimpleNamespace

import pytest


class Fork:
    """As much of `subprocess.Popen` as the tests and the launcher use."""

    def __init__(self, method, target, *arguments):
        self._process = multiprocessing.get_context(method).Process(target=target, args=arguments)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.pid, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def start(words, log, environment, terminal):
    """A `Fork` that leads a session of its own, in the folder of its log."""
    forkserver.set_forkserver_preload(["tests.nodes.preloads"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path(__file__).parents[2])  # the server imports from its first folder
        forkserver.ensure_running()
    keyboard = os.ttyname(terminal) if terminal else os.devnull
    fork = Fork("forkserver", _lead_session, words, log, environment, keyboard)
    while fork.poll() is None and os.getsid(fork.pid) != fork.pid:
        time.sleep(0.001)
    return fork


def _lead_session(words, log, environment, keyboard):
    os.setsid()
    os.chdir(log.parent)
    os.dup2(os.open(keyboard, os.O_RDWR), 0)  # a session's first terminal controls it
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout.reconfigure(line_buffering=True)
    import_module("task_explore.nodes.launcher").subprocess = SimpleNamespace(
        Popen=lambda words, env: Fork("fork", _become_node, words, env),
        TimeoutExpired=subprocess.TimeoutExpired,
    )
    _run(words, environment)


def _become_node(words, environment):
    """A new program would not inherit the launcher's locks."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for link in Path("/proc/self/fd").iterdir():
        if int(link.name) > 2 and (link.is_socket() or link.is_file()):
            os.dup2(nothing, int(link.name))
    _run(words, environment)


def _run(words, environment):
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words[2:]
    Path("/proc/self/comm").write_text(words[2].rpartition(".")[2])
    import_module("task_explore.cli" if words[2] == "task_explore" else words[2]).main()

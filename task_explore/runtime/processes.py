"""Processes on one Linux machine: who is alive, who dies with whom, who runs first."""

import ctypes
import os
import signal
from contextlib import suppress
from pathlib import Path

PARENT_VARIABLE = "TASK_EXPLORE_PARENT"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Real-time priorities, below the 50 that ros2_control and the kernel's interrupt threads have.
CLOCK_PRIORITY, ANSWER_PRIORITY = 20, 10
_PR_SET_PDEATHSIG = 1


def follow_parent(signal_number: int) -> None:
    """If a launcher started this process, have the kernel send it this signal when that ends."""
    parent = os.environ.get(PARENT_VARIABLE)
    if parent is not None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal_number))
        if not Path("/proc", parent).exists():
            os.kill(os.getpid(), signal_number)


def machine() -> str:
    """A name that two processes share exactly when their process ids mean the same."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"


def is_running(pid: int) -> bool:
    """False from the moment that a process starts to die.

    DDS takes 20 s to miss a killed node, and a heartbeat fast enough for a control loop gives
    false alarms whenever its node computes. The kernel knows at once.
    """
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as memory:
            return not memory.read(2).startswith(b"0")
    except OSError:
        return False


def time_run(pid: int) -> int:
    """Nanoseconds for which a process's main thread has run. They stand still while it hangs."""
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
    except OSError:
        return 0


def set_priority(priority: int, pid: int | None = None) -> bool:
    """Give every thread this real-time priority, or with 0 none. False if that is not allowed."""
    policy = os.SCHED_RR if priority else os.SCHED_OTHER
    try:
        for thread in os.listdir(f"/proc/{pid or 'self'}/task"):
            with suppress(ProcessLookupError):
                os.sched_setscheduler(int(thread), policy, os.sched_param(priority))
    except OSError:
        return False
    return True

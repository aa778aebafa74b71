"""A guard that crashes still opens its loops.

It gets SIGBUS if a file that it maps is cut short, as `cp` does to one that it overwrites, and pyMilk may
crash it too. Python's own handlers run too late for those signals, so this one is set through the C library.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress

from milk_pipes.operate import commands
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.host.guard_line import guard_argv
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.records.trip import write_trip
from milk_pipes.system.listener import QUIET, Action

_handlers: list[object] = []  # the C library does not keep them alive


def become_opener_on_a_crash(site: Site) -> None:
    """A fresh Python takes this one's place, with nothing mapped."""

    def on_crash(number: int) -> None:
        os.execv(sys.executable, guard_argv(site, "crashed", signal.Signals(number).name))

    _handlers.append(ctypes.CFUNCTYPE(None, ctypes.c_int)(on_crash))
    for number in (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT):
        ctypes.CDLL(None).signal(number, _handlers[-1])


def open_after_a_crash(site: Site, how: str) -> None:
    why = f"the guard crashed with {how}, as when a stream or an FPS is cut short"
    report = Report(site.rootdir, QUIET, "guard", dry_run=False)
    try:
        commands.opening.make_safe(site, report)
    finally:
        with suppress(OSError):
            write_trip(site.rundir, why)
        report.add(Action("trip", site.name, why))

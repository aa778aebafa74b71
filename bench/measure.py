"""Timing, and the table. Rivals take turns, so that a busy moment slows them all."""

import os
import statistics
import subprocess
import time
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

HEADING = "| Job | Time | Peak | Beside | Time | Peak | Ratio | Goal |\n" + "|---" * 8 + "|"
ENGINE = os.environ.get("MILK_PIPES_ENGINE")


class Job(NamedTuple):
    work: Callable | list  # a function, or a command line
    before: Callable = lambda: None  # not timed


class Result(NamedTuple):
    seconds: float
    peak: int | None = None  # bytes: a command's resident memory, a function's heap


def run(*argv):
    """Run a command, and return its peak memory."""
    with open("output", "w+") as output:
        process = subprocess.Popen(list(map(str, argv)), stdout=subprocess.DEVNULL, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{argv} failed:\n{output.read()}")
    return usage.ru_maxrss * 1024


def _peak(work):
    if not callable(work):
        return run(*work)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def race(runs, *jobs):
    """For each job, the median of `runs`, after one run to warm up and one to take its peak memory."""
    jobs = [job if isinstance(job, Job) else Job(job) for job in jobs]
    times = [[] for _ in jobs]
    peaks = []
    for turn in range(runs + 2):
        for (work, before), seconds in zip(jobs, times, strict=True):
            before()
            began = time.perf_counter()
            if turn == 1:
                peaks.append(_peak(work))
                continue
            if callable(work):
                work()
            else:
                run(*work)
            seconds.append(time.perf_counter() - began)
    return [Result(statistics.median(seconds[1:]), peak) for seconds, peak in zip(times, peaks, strict=True)]


def _time_text(seconds):
    ms = seconds * 1e3
    if ms < 0.1:
        return f"{ms * 1e3:.1f} µs"
    return f"{ms:.1f} ms" if ms < 20 else f"{ms:,.0f} ms"


def _peak_text(peak):
    if peak is None:
        return ""
    megabytes = peak / 1e6
    return f"{megabytes:,.1f} MB" if megabytes < 10 else f"{megabytes:,.0f} MB"


def _goal_text(gain, faster, within):
    if not (faster or within):
        return ""
    needed = faster or 1 / within
    verdict = "met" if gain >= needed else "MISSED"
    return f"{within or faster:g}x: {verdict}"


def row(job, ours, peer="", theirs=None, *, faster=None, within=None):
    """The goal is to be `faster` times faster than the peer, or to take `within` times its time."""
    cells = [job, _time_text(ours.seconds), _peak_text(ours.peak), peer]
    if theirs:
        gain = theirs.seconds / ours.seconds
        ratio = f"{1 / gain:.2f}x its time" if within else f"{gain:.1f}x faster"
        cells += [
            _time_text(theirs.seconds),
            _peak_text(theirs.peak),
            ratio,
            _goal_text(gain, faster, within),
        ]
    else:
        cells += ["", "", "", ""]
    print(f"| {' | '.join(cells)} |", flush=True)


def bound(job, figure, unit, at_most, peak=None):
    """A row for a goal that is a bound, and no ratio."""
    verdict = "met" if figure <= at_most else "MISSED"
    print(
        f"| {job} | {figure:.2g} {unit} | {_peak_text(peak)} | | | | | {at_most:g} {unit}: {verdict} |",
        flush=True,
    )

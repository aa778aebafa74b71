"""Readiness for a program that does not say when it has started."""

from milk_pipes import system
from milk_pipes.operate.model.live import Worker
from milk_pipes.system.waiting import patience


def has_settled(worker: Worker, seconds_alive: float, at_least: float, busy_seconds: float) -> bool:
    """Whether it has lasted `at_least` seconds, and has gone to sleep or done `busy_seconds` of work."""
    if not worker.process or seconds_alive < at_least:
        return False
    activity = system.families.activity_of(worker.process.pid)
    if not activity:  # it has just ended, or /proc hides it
        return seconds_alive > at_least + busy_seconds and worker.process.is_alive()
    return activity.is_asleep or activity.cpu_seconds >= busy_seconds or seconds_alive > patience() / 2

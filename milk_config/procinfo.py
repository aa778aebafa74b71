"""milk's `procinfo` fields, which every compute unit has."""

from typing import NamedTuple


class Field(NamedTuple):
    type: str
    default: bool | int | float | str
    live: bool  # a running unit sees a change
    about: str
    bounds: tuple[float, float] | None = None


IMMEDIATE, CNT0, CNT1, SEMAPHORE, DELAY, SEMAPHORE_OR_TIMEOUT, CNT2 = range(7)
ENDLESS = -1
TRIGGER_NAME = "procinfo.triggersname"

PROCINFO = {
    "procinfo.RTprio": Field("INT64", -1, False, "real-time priority; -1 for none", (-1, 49)),
    "procinfo.cset": Field("STRING", "system", False, "CPU set"),
    "procinfo.taskset": Field("STRING", "", False, "CPUs to run on, such as 2,4-6"),
    "procinfo.NBthread": Field("INT64", 0, False, "most threads to use", (0, 128)),
    "procinfo.enabled": Field("ONOFF", True, False, "run as a loop; off runs one step"),
    "procinfo.loopcntMax": Field("INT64", 1, True, "steps before the run ends; -1 for endless", (-1, 10**9)),
    "procinfo.triggermode": Field("INT64", 0, True, "0 immediate, 3 semaphore, 4 delay, ...", (0, 6)),
    "procinfo.triggersname": Field("STREAMNAME", "", False, "the stream that triggers each step"),
    "procinfo.MeasureTiming": Field("ONOFF", True, True, "measure the loop's timing"),
    "procinfo.semindexrequested": Field("INT64", 0, False, "semaphore to wait on; -1 for any", (-1, 10)),
    "procinfo.triggerdelay": Field("TIMESPEC", 0.0, True, "seconds between steps in mode 4", (0, 10**9)),
    "procinfo.triggertimeout": Field("TIMESPEC", 0.0, True, "seconds to wait; 0 means 2", (0, 10**9)),
}


def cpus_of(taskset: str) -> set[int]:
    """The CPUs in a list such as `2,4-6`. Raises ValueError for anything else."""
    cpus: set[int] = set()
    for span in filter(None, taskset.split(",")):
        first, dash, last = span.partition("-")
        low = int(first)
        high = int(last) if dash else low
        if not 0 <= low <= high < 8192:
            raise ValueError(f"{span} is not a range of CPUs")
        cpus.update(range(low, high + 1))
    return cpus

"""Looking at the streams and links in shared memory, and telling which are ours."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from milk_pipes.engine import header
from milk_pipes.engine.ledger import FileId, Ledger, links_in, read_ledger
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.live import LiveStream, LiveUnit, Streams, Worker
from milk_pipes.system.processes import Process, Stat, stat_of

_SLACK_NS = 20_000_000  # start times and file times move in kernel ticks


def read_streams(site: Site, applied: Applied | None, units: Mapping[str, LiveUnit]) -> Streams:
    """Ours are those in the ledger, and those that one of `units` made. With no `applied`, none is."""
    links = links_in(site.shm_dir)
    found = _files_in(site.shm_dir, but=links)
    if applied is None:
        return Streams({name: LiveStream(held, ours=False) for name, (held, _) in found.items()}, links)
    saved = read_ledger(site.shm_dir, site.name)
    # The applied record tells the links too, and so makes up for a lost ledger.
    ledger = saved or Ledger(links=dict(applied.settings.links.items() & links.items()))
    workers = [worker for unit in units.values() for worker in (unit.conf, unit.run)]
    files = {}
    for name, (held, file) in found.items():
        if held and not ledger.owns(name, file) and _was_made_by(workers, held):
            ledger = ledger.with_stream(name, file)
        files[name] = LiveStream(held, ledger.owns(name, file))
    aside = {
        name: LiveStream(held, ours=True) for name, (held, _) in _files_in(site.aside_folder, {}).items()
    }
    return Streams(files, links, aside, ledger, ledger_is_unsaved=ledger != (saved or Ledger()))


def _files_in(folder: Path, but: Mapping[str, str]) -> dict[str, tuple[header.Header | None, FileId]]:
    found = {}
    for file in os.listdir(folder) if folder.is_dir() else ():
        name = file.removesuffix(header.SUFFIX)
        if name == file or name in but:
            continue
        path = folder / file
        held = header.peek(path)
        try:
            found[name] = held, FileId(path.lstat().st_ino, held.created_ns if held else None)
        except FileNotFoundError:
            continue  # someone has just removed it
    return found


def _was_made_by(workers: list[Worker], stream: header.Header) -> bool:
    """A header names its creator's pid, which meant a worker of ours only while that lived."""
    for worker in workers:
        launched = worker.launched
        if (
            launched
            and launched.pid == stream.creator
            and _was_made_during(stream, launched, worker.ended_ns)
        ):
            return True
    creator = stat_of(stream.creator)
    if not creator or not _was_made_during(stream, creator.process, None):
        return False
    return _descends_from(creator, {worker.process for worker in workers if worker.process})


def _descends_from(stat: Stat | None, ancestors: set[Process]) -> bool:
    while stat and stat.process not in ancestors:
        stat = stat_of(stat.parent)
    return stat is not None


def _was_made_during(stream: header.Header, process: Process, ended_ns: int | None) -> bool:
    now = time.time_ns()
    booted = now - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    began = booted + process.start_ticks * 10**9 // os.sysconf("SC_CLK_TCK")
    # Some milk builds stamp a stream by the TAI clock and some by UTC, which lags it.
    tai_lead = time.clock_gettime_ns(time.CLOCK_TAI) - now
    return began - _SLACK_NS <= stream.created_ns <= (ended_ns or now) + tai_lead + _SLACK_NS

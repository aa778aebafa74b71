"""Stranded units: those that still map a stream which has since been made anew."""

from collections.abc import Mapping

from milk_pipes.engine import header
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.live import Live, LiveUnit
from milk_pipes.system.files import inode_of
from milk_pipes.system.processes import read_proc


def stranded_units(site: Site, live: Live) -> dict[str, list[str]]:
    """Each with the streams that it names and no longer shares."""
    found = {name: stale_streams(site, unit, live.streams.links) for name, unit in live.units.items()}
    return {name: streams for name, streams in found.items() if streams}


def stale_streams(site: Site, unit: LiveUnit, links: Mapping[str, str]) -> list[str]:
    if not unit.run.process or not unit.flow.named:
        return []
    mapped = _mapped_streams(unit.run.process.pid)
    stale = []
    for stream in sorted(unit.flow.named):
        inodes = mapped.get(stream, set()) | mapped.get(links.get(stream, stream), set())
        if inodes and inode_of(site.stream_path(stream)) not in inodes:
            stale.append(stream)
    return stale


def _mapped_streams(pid: int) -> dict[str, set[int]]:
    """The inodes that a process maps, by stream name. psutil's `memory_maps` gives no inodes."""
    mapped: dict[str, set[int]] = {}
    for line in read_proc(pid, "maps").split("\n"):
        if header.SUFFIX in line:
            stream = line.rpartition("/")[2].rpartition(header.SUFFIX)[0]  # " (deleted)" may follow
            mapped.setdefault(stream, set()).add(int(line.split()[4]))
    return mapped

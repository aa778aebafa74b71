"""Touch only what is ours: which names a pipeline may claim, and which streams fill, cover or delete."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from milk_pipes.engine.header import Layout
from milk_pipes.operate.model.applied import Claim, ClaimFlaw
from milk_pipes.operate.model.changes import Change, DeleteStream
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Streams


class Contested(Enum):
    LOOP_NUMBER = auto()
    UNIT = auto()
    STREAM = auto()


class Clash(NamedTuple):
    """Something that a goal asks for, and another deployed pipeline holds."""

    what: Contested
    name: str
    why: str


def clashes(goal: Goal, others: Iterable[Claim]) -> list[Clash]:
    found = []
    for other in others:
        if other.flaw is ClaimFlaw.EARLIER_BOOT:
            continue
        holder = f"pipeline {other.name}, deployed from {other.rootdir}"
        if other.loop_number == goal.loop_number:
            why = f"{goal.loop_number} is taken by {holder}"
            found.append(Clash(Contested.LOOP_NUMBER, "loop_number", why))
        taken = other.fps_names
        for name, spec in goal.units.items():
            if spec.fps_name in taken:
                found.append(
                    Clash(Contested.UNIT, name, f"the FPS name {spec.fps_name} is taken by {holder}")
                )
        for name in goal.streams:
            if name in other.applied.streams:
                found.append(Clash(Contested.STREAM, name, f"stream {name} belongs to {holder}"))
    return found


def why_not_fill(streams: Streams, name: str, layout: Layout | None) -> str:
    """Why data may not go into the stream `name`; empty if it may."""
    if streams.is_foreign_link(name):
        remote = streams.links[name]
        return f"{name} is someone else's link, to {remote}, and data is never written through a link"
    file = streams.files.get(name)
    if not file:
        return ""
    if not file.ours:
        advice = "use another name, or delete it if it is stale"
        return f"stream {name} exists and is not this pipeline's; {advice}"
    others = streams.foreign_links_to(name)
    if others and layout and not file.fits(layout):
        return f"stream {name} would be made anew in another shape, and {', '.join(others)} links to it"
    return ""


def why_not_link(streams: Streams, local: str) -> str:
    """Why a link may not take the name `local`; empty if it may."""
    if streams.is_foreign_link(local):
        return f"{local} is someone else's link, to {streams.links[local]}"
    if local in streams.files and not streams.files[local].ours:
        return f"stream {local} exists and is not this pipeline's, so no link may cover it"
    if others := streams.foreign_links_to(local):
        return f"{', '.join(others)} links to {local}, and would be led to the new remote with it"
    return ""


def spared_streams(streams: Streams) -> dict[str, list[str]]:
    """Our streams that someone else links to, each with those links."""
    linked = {name: streams.foreign_links_to(name) for name, file in streams.files.items() if file.ours}
    return {name: links for name, links in linked.items() if links}


def deletions(streams: Streams) -> list[Change]:
    """All our streams, set aside or not, but for those that are spared."""
    ours = {name for name, file in streams.files.items() if file.ours} | streams.aside.keys()
    return [DeleteStream(name) for name in sorted(ours - spared_streams(streams).keys())]

"""Changes to streams and links. Only ours are written, set aside or deleted, and never through a link."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from milk_config import MilkPipesError
from milk_config.model import StreamSpec
from milk_pipes.engine import header
from milk_pipes.engine.header import Layout
from milk_pipes.engine.ledger import Ledger
from milk_pipes.operate.claim import all_claims
from milk_pipes.operate.compare import Change
from milk_pipes.operate.observe import Live
from milk_pipes.operate.session import Session
from milk_pipes.provision.rootdir import data_path
from milk_pipes.system import files

if TYPE_CHECKING:
    from milk_pipes.engine.fits import Image


@contextmanager
def content_of(spec: StreamSpec, directory: Path) -> "Iterator[tuple[Layout, Image | None]]":
    if not spec.source:
        yield (tuple(spec.shape or ()), str(spec.dtype)), None
        return
    from milk_pipes.engine.fits import open_image

    with open_image(data_path(directory, spec.source), spec.source, spec.axes) as image:
        yield (image.shape, image.dtype), image


def load_obstacle(live: Live, name: str, layout: Layout | None) -> str:
    """Why data may not go into the stream `name`, if so."""
    if name in live.links and name not in live.our_links:
        return (
            f"{name} is someone else's link, to {live.links[name]}, and data is never written through a link"
        )
    if not (held := live.streams.get(name)):
        return ""
    if not held.ours:
        return (
            f"stream {name} exists and is not this pipeline's; use another name, or delete it if it is stale"
        )
    if layout and not held.fits(layout) and (others := live.linked_by_others(name)):
        return f"stream {name} would be made anew in another shape, and {', '.join(others)} links to it"
    return ""


def link_obstacle(live: Live, local: str) -> str:
    """Why a link may not take the name `local`, if so."""
    if local in live.links and local not in live.our_links:
        return f"{local} is someone else's link, to {live.links[local]}"
    if local in live.streams and not live.streams[local].ours:
        return f"stream {local} exists and is not this pipeline's, so no link may cover it"
    if others := live.linked_by_others(local):
        return f"{', '.join(others)} links to {local}, and would be led to the new remote with it"
    return ""


def load(session: Session, changes: Sequence[Change]) -> None:
    live = session.live
    for change in changes:
        name, (spec, digest) = change.subject, session.goal.streams[change.subject]
        with content_of(spec, session.site.rootdir) as (layout, image):
            if obstacle := load_obstacle(live, name, layout):
                raise MilkPipesError(obstacle)
            if image and live.applied.streams.get(name):  # half-written data must not pass for the old
                live.applied.streams[name] = ""
                session.save()
            _fill(session, name, layout, image, change.edit)
        live.applied.streams[name] = digest
        if image:
            session.save()
    session.save()


def _fill(session: Session, name: str, layout: Layout, image: "Image | None", is_edit: bool) -> None:
    """Without an image, a stream that fits keeps its content, unless an edit has taken its source away."""
    ledger, engine = session.ledger, session.live.engine
    path = ledger.aside_path(name) if session.live.is_covered(name) else engine.stream_path(name)
    found = header.peek(path)
    fresh = None if found and found.layout == layout else ledger.make_folder() / "new.partial"
    with ExitStack() as stack:
        if fresh:
            stack.callback(fresh.unlink, missing_ok=True)
            fresh.unlink(missing_ok=True)
            try:
                header.create_file(fresh, name, header.Header(engine.stream_version(), *layout))
            except OSError as error:
                raise MilkPipesError(
                    f"cannot create stream {name} in {engine.shm_dir}: {error.strerror}"
                ) from None
        if image or (is_edit and not fresh):
            from milk_pipes.engine.stream import Stream

            with Stream(fresh or path) as stream:
                if image:
                    image.copy_into(stream.data, partial(session.listener.progress, f"loading {name}"))
                else:
                    stream.data.fill(0)
                stream.post()
        if fresh:
            ledger.add(name, fresh)
            ledger.save()
            files.shared_folder(path.parent)
            fresh.replace(path)


def intend(session: Session, _: Sequence[Change]) -> None:
    applied, goal = session.live.applied, session.goal
    applied.modes, applied.links, applied.starts = goal.modes, goal.links, goal.starts
    applied.kill_tmux = goal.config.teardown_kill_tmux
    applied.streams = {name: applied.streams.get(name, "") for name in goal.streams}
    session.save()


def link(session: Session, changes: Sequence[Change]) -> None:
    live, ledger, engine = session.live, session.ledger, session.live.engine
    for change in changes:
        if obstacle := link_obstacle(live, change.subject):
            raise MilkPipesError(obstacle)
    for change in changes:
        if change.subject in live.links:  # gone before the record changes, so that none of ours is unrecorded
            engine.stream_path(change.subject).unlink()
    ledger.links |= {change.subject: change.value for change in changes}
    ledger.save()
    for change in changes:
        path = engine.stream_path(change.subject)
        if change.subject in live.streams:
            aside = ledger.aside_path(change.subject)
            files.shared_folder(aside.parent)
            if aside.exists():  # it could not go back, since a unit had replaced the link
                aside.rename(f"{aside}.{aside.stat().st_ino}")
            path.replace(aside)
        path.symlink_to(engine.stream_path(change.value))
    others = {
        claim.name: Ledger(engine.shm_dir, claim.name)
        for claim in all_claims(engine.shm_dir, session.site.name)
    }
    for remote in dict.fromkeys(change.value for change in changes):
        if not engine.stream_path(remote).exists():
            session.listener.warning(f"the remote stream {remote} does not exist yet")
        if sharers := [name for name, theirs in others.items() if remote in theirs.links.values()]:
            session.listener.warning(f"pipeline {', '.join(sharers)} is linked to {remote} too")


def unlink(session: Session, changes: Sequence[Change]) -> None:
    live, ledger = session.live, session.ledger
    for local in (change.subject for change in changes):
        path, aside = live.engine.stream_path(local), ledger.aside_path(local)
        if local in live.our_links:
            path.unlink()
        if os.path.lexists(path):
            kept = f"; ours stays set aside, as {aside}" if aside.exists() else ""
            session.listener.warning(f"{local} is no longer our link, so it is left as it is{kept}")
        elif aside.exists():
            aside.rename(path)
        del ledger.links[local]
    session.save_ledger()


def deletions(session: Session) -> list[Change]:
    """Our streams, but for those that someone else links to."""
    live, changes = session.live, []
    for name in sorted({*live.streams, *([] if live.rival else session.ledger.names())}):
        if name in live.streams and live.streams[name].ours and (others := live.linked_by_others(name)):
            session.listener.warning(f"stream {name} is kept, since {', '.join(others)} links to it")
        elif (name in live.streams and live.streams[name].ours) or (not live.rival and live.set_aside(name)):
            changes.append(Change("delete", name))
    return changes


def delete(session: Session, changes: Sequence[Change]) -> None:
    for name in (change.subject for change in changes):
        if session.ledger.owns(name, path := session.live.engine.stream_path(name)):
            path.unlink()
        for aside in session.ledger.aside_path(name).parent.glob(f"{path.name}*"):
            aside.unlink()
        session.ledger.forget(name)
    (session.ledger.folder / "new.partial").unlink(missing_ok=True)
    session.save_ledger()

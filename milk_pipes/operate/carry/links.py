"""Making and removing links. A stream of ours that has the name is set aside meanwhile."""

import os
from collections.abc import Iterator, Sequence

from milk_config import MilkPipesError
from milk_pipes.engine.ledger import read_ledger
from milk_pipes.operate.carry.work import Result, Work, each_attempted
from milk_pipes.operate.decide.ownership import why_not_link
from milk_pipes.operate.model.changes import Link, Unlink
from milk_pipes.operate.model.live import Streams
from milk_pipes.operate.records.claim import all_claims
from milk_pipes.system import files


def link(work: Work, changes: Sequence[Link]) -> Iterator[Result]:
    streams = work.look_at_streams()
    yield from each_attempted(changes, lambda change: _link(work, streams, change))
    _warn_about_remotes(work, list(dict.fromkeys(change.remote for change in changes)))


def _link(work: Work, streams: Streams, change: Link) -> None:
    if obstacle := why_not_link(streams, change.stream):
        raise MilkPipesError(obstacle)
    path = work.site.stream_path(change.stream)
    if change.stream in streams.links:
        path.unlink()  # before the ledger changes, so that no link of ours is ever unrecorded
    work.save_ledger(work.ledger().with_link(change.stream, change.remote))
    if change.stream in streams.files:
        aside = work.site.aside_path(change.stream)
        files.shared_folder(aside.parent)
        if aside.exists():  # it could not go back, since a unit had replaced the link
            aside.rename(f"{aside}.{aside.stat().st_ino}")
        path.replace(aside)
    path.symlink_to(work.site.stream_path(change.remote))


def _warn_about_remotes(work: Work, remotes: list[str]) -> None:
    site = work.site
    others = [claim.name for claim in all_claims(site.shm_dir, but=site.name)]
    ledgers = {name: read_ledger(site.shm_dir, name) for name in others}
    for remote in remotes:
        if not site.stream_path(remote).exists():
            work.report.warn(f"the remote stream {remote} does not exist yet")
        sharers = [name for name, ledger in ledgers.items() if ledger and remote in ledger.links.values()]
        if sharers:
            work.report.warn(f"pipeline {', '.join(sharers)} is linked to {remote} too")


def unlink(work: Work, changes: Sequence[Unlink]) -> Iterator[Result]:
    streams = work.look_at_streams()
    return each_attempted(changes, lambda change: _unlink(work, streams, change))


def _unlink(work: Work, streams: Streams, change: Unlink) -> None:
    path = work.site.stream_path(change.stream)
    aside = work.site.aside_path(change.stream)
    if streams.links.get(change.stream) == change.remote:
        path.unlink()
    if os.path.lexists(path):
        kept = f"; ours stays set aside, as {aside}" if aside.exists() else ""
        work.report.warn(f"{change.stream} is no longer our link, so it is left as it is{kept}")
    elif aside.exists():
        aside.rename(path)
    work.save_ledger(work.ledger().without_link(change.stream))

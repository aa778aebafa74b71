"""Making, loading and deleting streams. Only ours are touched, and never through a link."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from milk_config import MilkPipesError
from milk_pipes.engine import header
from milk_pipes.engine.header import Layout
from milk_pipes.engine.ledger import file_id, make_state_folder
from milk_pipes.engine.raw_stream import RawStream
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.carry.work import Result, Work, each_attempted
from milk_pipes.operate.decide.ownership import why_not_fill
from milk_pipes.operate.host.sources import open_source
from milk_pipes.operate.model.changes import DeleteStream, FillStream, RecordLedger
from milk_pipes.operate.model.live import Streams
from milk_pipes.system import files

if TYPE_CHECKING:
    from milk_pipes.engine.fits import Image

_UNFINISHED = "new.partial"  # in the state folder: a stream that has yet to take its name


def record_ledger(work: Work, changes: Sequence[RecordLedger]) -> Iterator[Result]:
    return each_attempted(changes, lambda change: work.save_ledger(change.ledger))


def fill_stream(work: Work, changes: Sequence[FillStream]) -> Iterator[Result]:
    streams = work.look_at_streams()
    return each_attempted(changes, lambda change: _fill(work, streams, change))


def _fill(work: Work, streams: Streams, change: FillStream) -> None:
    name = change.stream
    spec = change.goal.spec
    with open_source(spec.source, spec.axes, work.site.rootdir) if spec.source else nullcontext() as image:
        layout = (image.shape, image.dtype) if image else change.goal.layout
        assert layout, "a stream with no source has a shape"
        if obstacle := why_not_fill(streams, name, layout):
            raise MilkPipesError(obstacle)
        path = work.site.aside_path(name) if streams.belongs_aside(name) else work.site.stream_path(name)
        file = streams.file_of(name)
        content = image or change.goal.safe
        if not file or not file.fits(layout):
            _make_anew(work, name, path, layout, content)
        else:  # in place, so that its readers keep it
            _write(work, name, path, content or SafeFrame.of_number(0))


def _make_anew(
    work: Work, name: str, path: Path, layout: Layout, content: "Image | SafeFrame | None"
) -> None:
    """It is whole, and in the ledger, before it takes its name."""
    site = work.site
    unfinished = make_state_folder(site.shm_dir, site.name) / _UNFINISHED
    unfinished.unlink(missing_ok=True)
    try:
        try:
            header.create_file(unfinished, name, header.Header(work.engine.stream_version(), *layout))
        except OSError as error:
            raise MilkPipesError(f"cannot create stream {name} in {site.shm_dir}: {error.strerror}") from None
        if content:
            _write(work, name, unfinished, content)
        file = file_id(unfinished)
        assert file
        work.save_ledger(work.ledger().with_stream(name, file))
        files.shared_folder(path.parent)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _write(work: Work, name: str, path: Path, content: "Image | SafeFrame") -> None:
    if isinstance(content, SafeFrame):
        with RawStream(path) as raw:
            raw.write_bytes(content.as_bytes(raw.layout))
        return
    from milk_pipes.engine.stream import Stream  # numpy is slow to load

    with Stream(path) as stream:
        content.copy_into(stream.data, partial(work.report.listener.progress, f"loading {name}"))
        stream.post()


def delete_stream(work: Work, changes: Sequence[DeleteStream]) -> Iterator[Result]:
    def delete(change: DeleteStream) -> None:
        ledger = work.ledger()
        path = work.site.stream_path(change.stream)
        doomed = list(work.site.aside_folder.glob(f"{path.name}*"))
        if ledger.owns(change.stream, file_id(path)):
            doomed.append(path)
        elif path.exists() and not doomed:
            raise MilkPipesError(f"stream {change.stream} is no longer this pipeline's, so it is kept")
        for each in doomed:
            each.unlink()
        work.save_ledger(ledger.without_stream(change.stream))

    (work.site.state_folder / _UNFINISHED).unlink(missing_ok=True)
    return each_attempted(changes, delete)

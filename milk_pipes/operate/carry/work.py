"""What a carrier is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from milk_config import MilkPipesError
from milk_pipes.engine.ledger import Ledger, read_ledger, write_ledger
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.changes import Change
from milk_pipes.operate.model.live import LiveUnit, Streams
from milk_pipes.operate.observe.live import look_at_unit, our_claim
from milk_pipes.operate.observe.streams import read_streams
from milk_pipes.operate.programs.protocol import Place
from milk_pipes.operate.records.applied import read_applied, write_applied
from milk_pipes.system.listener import Action, Outcome
from milk_pipes.system.locks import BusyError, locked

C = TypeVar("C", bound=Change)
_URGENT_SECONDS = 0.5  # for the record's lock, which anyone holds only for a moment


class Result(NamedTuple):
    change: Change
    outcome: Outcome = Outcome.DONE
    error: BaseException | None = None  # why it is not done
    stops_the_rest: bool = True  # if it is not done
    action: Action | None = None  # if that could not be worded fully beforehand


def each_attempted(changes: Iterable[C], make: Callable[[C], None]) -> Iterator[Result]:
    """Make changes that do not depend on one another. One that fails does not keep the next from a try."""
    for change in changes:
        try:
            make(change)
        except (MilkPipesError, OSError) as error:
            yield Result(change, Outcome.FAILED, error)
        except KeyboardInterrupt as interrupt:
            yield Result(change, Outcome.INTERRUPTED, interrupt)
            return
        else:
            yield Result(change)


class Work:
    """The pipeline, for as long as one list of changes is being made. It saves our records in shared memory.

    `urgent` work makes things safe or takes them down, so a record that cannot be saved does not stop it.
    """

    def __init__(self, site: Site, report: Report, seen: Mapping[str, LiveUnit], urgent: bool) -> None:
        self.site = site
        self.report = report
        self.urgent = urgent
        self.seen = seen  # the units as they were when the changes were decided
        #: Called with a unit that is up, so that it no longer keeps `set` from closing a loop.
        self.has_started: Callable[[str], None] = lambda unit: None
        self.read_claim()

    def read_claim(self) -> None:
        self.claim = our_claim(self.site)
        self.engine = self.site.engine(self.claim)
        self.applied = self.claim.applied if self.claim else Applied()

    def place(self) -> Place:
        return Place(self.site.rootdir, self.engine, self.site.name)

    def fps_name(self, unit: str) -> str:
        return (self.applied.units.get(unit) or self.seen[unit]).fps_name

    def look_at(self, unit: str) -> LiveUnit:
        """A unit as it is now."""
        return look_at_unit(self.site, self.engine, unit, self.fps_name(unit), self.applied)

    def look_at_streams(self) -> Streams:
        """The streams as they are now. Ours are those in the ledger."""
        return read_streams(self.site, self.applied, {})

    def ledger(self) -> Ledger:
        return read_ledger(self.site.shm_dir, self.site.name) or Ledger()

    def record(self, update: Callable[[Applied], Applied]) -> None:
        """Update the applied record as it is now, since `set` may have added to it meanwhile.

        A claim that cannot be trusted is left as it was found.
        """
        applied = update(self.applied)
        if applied == self.applied or not self.claim or self.claim.flaw:
            return
        seconds = _URGENT_SECONDS if self.urgent else None
        with (
            self._unless_urgent(),
            locked(self.site.rundir, f"the record of {self.site.name}", seconds=seconds),
        ):
            stored = read_applied(self.site.rundir, self.site.name)
            if isinstance(stored, Applied):
                applied = update(stored)
            write_applied(self.site.rundir, applied)
        self.applied = applied

    def save_ledger(self, ledger: Ledger) -> None:
        with self._unless_urgent():
            write_ledger(self.site.shm_dir, self.site.name, ledger)

    @contextmanager
    def _unless_urgent(self) -> Iterator[None]:
        try:
            yield
        except (OSError, BusyError):
            if not self.urgent:
                raise

"""The guard's loop. It sleeps until a process ends, a command asks, a stall is due, or it is time to look.

A value or a frame that is written into shared memory wakes nobody, so those have to be looked at.
"""

import select
import signal
import time
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress

from milk_config import MilkPipesError
from milk_pipes.guard.deaths import Deaths, Endings
from milk_pipes.guard.outside import OutsideChanges
from milk_pipes.guard.picture import Picture, records_stamp
from milk_pipes.guard.troubles import Trouble, Troubles
from milk_pipes.operate.carry.opening import Opening
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.host.guard_line import Post
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.model.wiring import UnitRef
from milk_pipes.operate.records.claim import claims_of_this_boot
from milk_pipes.operate.records.trip import write_trip
from milk_pipes.system.listener import QUIET, Action
from milk_pipes.system.locks import is_locked
from milk_pipes.system.waiting import wait_for

_FRAME_SECONDS = 0.05  # between looks at the streams that have limits
_GLANCE_SECONDS = 0.1  # at switches, frame counts and the values that have limits
_SWEEP_SECONDS = 1  # over records, files, frozen units and all other values
_SETTLING_SECONDS = 0.02  # between looks, just after a trip
_SHORTLY_SECONDS = 0.02  # by when a window has recorded an exit status, or a `set` has written


class _EndError(Exception):
    """The guard cannot go on. Its text says why."""


class Watch:
    def __init__(self, site: Site, post: Post, environment: Mapping[str, str]) -> None:
        """`environment` is what a respawn gets."""
        self._site = site
        self._post = post
        self._waiting = select.poll()
        self._waiting.register(post.line, select.POLLIN)
        self._endings = Endings(self._waiting)
        self._stamp: Hashable = records_stamp(site)
        self._picture = Picture(site, claims_of_this_boot(site.shm_dir), meanwhile=lambda: None)
        self._await_endings()
        self._troubles = Troubles(self._picture)
        self._deaths = Deaths(site, self._new_report(), self._picture.own_units, environment)
        self._outside = OutsideChanges(self._picture, self._new_report())
        self._closed: set[UnitRef] = set()
        self._settling: list[Opening] = []
        self._next_glance = 0.0
        self._next_sweep = 0.0
        self._is_wanted = True

    def _new_report(self) -> Report:
        return Report(self._site.rootdir, QUIET, "guard", dry_run=False)

    def run(self) -> None:
        """However it ends, short of being killed outright, it leaves no closed loop behind unguarded."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, _on_signal)
        try:
            while self._is_wanted:
                self._turn()
        except _EndError as why:
            self._last_act(str(why))
        except BaseException as error:
            self._last_act(f"the guard has failed: {error!r}")
            raise
        finally:
            self._deaths.end()

    def _last_act(self, why: str) -> None:
        self._trip([Trouble(frozenset(loop.unit for loop in self._picture.loops), why)])
        for opening in self._settling:
            wait_for(opening.has_settled, _GLANCE_SECONDS)
            opening.mend()

    def _turn(self) -> None:
        events = dict(self._waiting.poll(1000 * self._pause()))
        self._attend_to_endings()
        if self._post.line.fileno() in events:
            self._answer()
        now = time.monotonic()
        if now >= self._next_glance or (self._closed and self._concerning(self._troubles.streams())):
            self._glance()
            self._next_glance = min(now + _GLANCE_SECONDS, self._troubles.next_deadline(self._closed))
        self._settle()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._sweep()

    def _pause(self) -> float:
        pause = min(self._next_glance, self._next_sweep) - time.monotonic()
        if self._closed and self._picture.streams:
            pause = min(pause, _FRAME_SECONDS)
        if self._settling:
            pause = min(pause, _SETTLING_SECONDS)
        return max(pause, 0)

    # Events

    def _attend_to_endings(self) -> None:
        ended = self._endings.take()
        if not ended:
            return
        name = self._site.name
        self._trip(
            Trouble(
                self._picture.loops_through(ref),
                f"{ref.seen_from(name)} has died, or was stopped from outside",
            )
            for ref, role in ended
            if role is Role.RUN
        )
        self._stamp = None
        self._next_sweep = min(self._next_sweep, time.monotonic() + _SHORTLY_SECONDS)

    def _answer(self) -> None:
        question, asker = self._post.receive()
        if not question.units:
            self._stamp = None
        self._renew_if_stale()
        if question.just_opened:
            self._take_over([UnitRef(self._site.name, unit) for unit in question.just_opened])
        loops = [UnitRef(self._site.name, unit) for unit in question.units]
        if loops:
            self._settle(about_to_close=loops)
            self._troubles.feel_pulses(self._closed)
            self._post.answer(asker, self._troubles.against_closing(loops, question.written))
            self._next_glance = min(self._next_glance, time.monotonic() + _SHORTLY_SECONDS)

    def _take_over(self, opened: list[UnitRef]) -> None:
        """From a command that could not wait for the last frame of the loops that it opened."""
        wiring = self._picture.wiring
        opening = Opening(self._site, wiring.claims, self._new_report())
        opening.opened = [ref for ref in opened if ref in wiring.flows and ref not in self._picture.closed()]
        if opening.opened:
            opening.leave_safe(wiring, [], opening.opened)
            self._settling.append(opening)

    # Looking

    def _glance(self) -> None:
        if self._post.is_gone():
            raise _EndError("its shared memory was emptied")
        was_closed = self._closed
        self._closed = self._picture.closed()
        self._troubles.feel_pulses(self._closed)
        if not self._closed:
            return
        if self._closed - was_closed:
            self._renew_if_stale()
            self._troubles.expect_frames_from(self._closed - was_closed)
            self._trip(self._troubles.standing(self._closed - was_closed))
        if self._concerning(self._troubles.quick(self._closed)):
            self._renew_if_stale()  # `apply` may have widened a limit a moment ago
            self._troubles.feel_pulses(self._closed)
            self._trip(self._troubles.quick(self._closed))

    def _sweep(self) -> None:
        self._renew_if_stale()
        self._troubles.doubt_streams()
        self._trip(self._troubles.frozen(self._closed))
        self._outside.journal()
        units = self._picture.own_units
        if not self._deaths.journal(units):
            self._stamp = None
            self._next_sweep = min(self._next_sweep, time.monotonic() + _SWEEP_SECONDS / 4)
        elif not self._deaths.respawn(units) and not any(unit.has_process for unit in units.values()):
            self._is_wanted = self._is_wanted and is_locked(self._site.state_folder)

    def _renew_if_stale(self) -> None:
        """While our own record cannot be read, the last picture has to do."""
        stamp = records_stamp(self._site)
        if stamp == self._stamp and not self._picture.is_out_of_date():
            return
        self._stamp = stamp  # first, as a process that ends meanwhile takes it back
        try:
            claims = claims_of_this_boot(self._site.shm_dir)
            if self._site.name not in claims or claims[self._site.name].flaw:
                return
            picture = Picture(self._site, claims, meanwhile=self._attend_to_endings)
        except (MilkPipesError, OSError):  # something was removed as we looked
            self._stamp = None
            return
        self._picture = picture
        self._await_endings()
        self._troubles.renew(picture)
        self._outside.renew(picture)
        picture.let_go_of_the_rest()
        self._is_wanted = picture.claim.applied.needs_guard
        self._closed &= picture.closed()
        self._trip(self._troubles.standing(self._closed))

    def _await_endings(self) -> None:
        picture = self._picture
        on_a_path = {ref for loop in picture.loops for ref in loop.path}
        for ref, unit in picture.units.items():
            is_ours = ref.pipeline == self._site.name
            if unit.run.process and (is_ours or ref in on_a_path):
                self._endings.await_end(unit.run.process, ref, Role.RUN)
            if unit.conf.process and is_ours:
                self._endings.await_end(unit.conf.process, ref, Role.CONF)

    # Tripping

    def _concerning(self, troubles: Iterable[Trouble]) -> list[Trouble]:
        """Those that are about a loop which is closed now."""
        found = list(troubles)
        closed = self._picture.closed() if found else set()
        return [trouble for trouble in found if not trouble.loops.isdisjoint(closed)]

    def _trip(self, troubles: Iterable[Trouble]) -> None:
        """Switches first, then safe frames, and only then anything that touches a disk."""
        concerning = self._concerning(troubles)
        if not concerning:
            return
        wiring = self._picture.wiring
        report = self._new_report()
        opening = Opening(self._site, wiring.claims, report)
        for trouble in concerning:
            opening.turn_off(sorted(trouble.loops), "by the guard")
        opening.leave_safe(wiring, [self._site.name], opening.opened)
        self._settling.append(opening)
        self._closed = self._picture.closed()
        why = "; ".join(dict.fromkeys(trouble.why for trouble in concerning))
        with suppress(OSError):
            write_trip(self._site.rundir, why)
        report.add(Action("trip", self._site.name, why))
        opening.tell()

    def _settle(self, about_to_close: Collection[UnitRef] = ()) -> None:
        for opening in list(self._settling):
            if self._picture.closed().intersection(opening.opened):  # by another tool
                self._settling.remove(opening)
            elif opening.has_settled() or any(ref in about_to_close for ref in opening.opened):
                opening.mend()
                self._settling.remove(opening)


def _on_signal(number: int, _: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise _EndError(f"the guard was ended by {signal.Signals(number).name}")

"""One run of a command that changes the pipeline. Every change passes `gate.admit`, then `Job.carry`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from milk_pipes.operate import carry
from milk_pipes.operate.carry import batches
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide import gate, preserve
from milk_pipes.operate.decide.gate import Admitted
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.decide.tuning import Tuned
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.changes import Change, RecordEnd, RecordLedger, TakeSnapshot, in_order
from milk_pipes.operate.model.live import Live
from milk_pipes.system.listener import Listener

if TYPE_CHECKING:
    from milk_pipes.operate.carry.opening import Opening


class Job(View):
    def __init__(self, site: Site, listener: Listener, command: str, dry_run: bool = False) -> None:
        super().__init__(site, listener)
        self.report = Report(site.rootdir, listener, command, dry_run)
        self._in_snapshot: Tuned = {}  # the applied record has this too, unless it is damaged or has no room
        self.released_tuning: Tuned = {}  # for a plan that releases the claim, and then deploys again
        self.early_opening: Opening | None = None

    def carry_out(
        self,
        live: Live,
        changes: Iterable[Change],
        authority: Authority = Authority.NONE,
        urgent: bool = False,
    ) -> None:
        """`prepare`, then `carry`: what most commands need."""
        self.carry(self.prepare(live, changes, authority), urgent)

    def prepare(
        self,
        live: Live,
        changes: Iterable[Change],
        authority: Authority = Authority.NONE,
        undoes_last: bool = False,
    ) -> Admitted:
        """Pass changes through the gate, and put first what keeps them from losing anything."""
        admitted = gate.admit(changes, live.units, authority)
        first = self.snapshot_before(live, admitted.changes, undoes_last)
        if live.streams.ledger_is_unsaved:
            first.append(RecordLedger(live.streams.ledger))
        return admitted._replace(changes=in_order([*first, *admitted.changes]))

    def snapshot_before(
        self, live: Live, changes: Sequence[Change], undoes_last: bool = False
    ) -> list[Change]:
        if not any(map(preserve.overwrites_values, changes)):
            return []
        saved = self._in_snapshot or live.applied.in_snapshot
        tuned = {**live.applied.carried_over, **self.tuned(live), **self.report.opened}
        return preserve.snapshot_before(changes, tuned, saved, live.applied, undoes_last)

    def carry(self, admitted: Admitted, urgent: bool = False) -> None:
        """Make admitted changes. A full disk does not stop `urgent` ones, which make safe or take down."""
        batches.make_changes(self.site, self.report, admitted, urgent)
        for change in admitted.changes:
            if isinstance(change, TakeSnapshot):
                self._in_snapshot = change.values

    def open_ahead_of_stop(self, units: Sequence[str]) -> None:
        """Open the loops that a stop of these units would, or with none a stop of the whole pipeline."""
        self.early_opening = carry.precaution.open_ahead_of_stop(self.site, self.report, units)

    def end(self) -> None:
        """The command has ended well."""
        self.carry(gate.admit([RecordEnd()], {}, Authority.NONE), urgent=True)

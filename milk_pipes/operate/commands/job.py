"""One run of one command: how it looks at the pipeline, and the only way in which it changes it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from milk_config import Config, MilkPipesError, confresolve
from milk_pipes.operate import observe
from milk_pipes.operate.carry import batches
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.decide import gate, tuning
from milk_pipes.operate.decide.gate import Admitted
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.changes import Change, RecordEnd, RecordLedger, TakeSnapshot, in_order
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.model.units import UnitSpec
from milk_pipes.operate.observe.live import FewUnits, look, look_at_few
from milk_pipes.system.listener import Listener


class Job:
    """It keeps no look and no goal: each step of a command asks for its own."""

    def __init__(self, site: Site, listener: Listener, command: str, dry_run: bool = False) -> None:
        self.site = site
        self.listener = listener
        self.report = Report(site.rootdir, listener, command, dry_run)
        self._config: Config | None = None
        self._reader: observe.goal.GoalReader | None = None
        # These two stand in for the applied record where that is damaged, or cannot be written.
        self._specs_by_config: Mapping[str, UnitSpec] | None = None
        self._in_snapshot: tuning.Tuned = {}

    # The rootdir

    @property
    def config(self) -> Config:
        if not self._config:
            self._config = confresolve(self.site.rootdir)
        return self._config

    def config_if_any(self) -> Config | None:
        """For what must work although the rootdir is broken or gone."""
        with suppress(MilkPipesError):
            return self.config
        return None

    def reader(self, live: Live) -> "observe.goal.GoalReader":
        if not self._reader:
            self._reader = observe.goal.GoalReader(self.site, live, self.config, self.site.rootdir)
        return self._reader

    def goal(self, live: Live, modes: Sequence[str] | None = None, ask_again: Collection[str] = ()) -> Goal:
        return self.reader(live).goal(live, modes, ask_again)

    def forget_rootdir(self) -> None:
        """Have it read again. Under our lock only a user's Python task can have changed it."""
        self._config = None
        self._reader = None

    # The live system

    def look(self) -> Live:
        return look(self.site, self.config_if_any)

    def look_at_few(self, names: Collection[str]) -> FewUnits:
        return look_at_few(self.site, names, self.config_if_any)

    def specs(self, live: Live) -> Mapping[str, UnitSpec]:
        """What live values are compared with: what was applied or, if that is lost, the configuration."""
        if live.applied.units:
            return live.applied.units
        if not any(unit.fps for unit in live.units.values()) or not self.config_if_any():
            return {}
        if self._specs_by_config is None:  # once: after an unlink, the values would still be the linkage's
            self._specs_by_config = self.reader(live).units(live.applied, live.applied.settings.modes)
        return self._specs_by_config

    def tuned(self, live: Live) -> tuning.Tuned:
        return tuning.tuned_values(live, self.specs(live))

    # Changing it

    def carry_out(
        self,
        live: Live,
        changes: Iterable[Change],
        authority: Authority = Authority.NONE,
        urgent: bool = False,
    ) -> None:
        self.carry(self.admit(live, changes, authority), urgent)

    def admit(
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
        if not any(map(tuning.overwrites_values, changes)):
            return []
        saved = self._in_snapshot or live.applied.in_snapshot
        return tuning.snapshot_before(changes, self.tuned(live), saved, live.applied, undoes_last)

    def carry(self, admitted: Admitted, urgent: bool = False) -> None:
        """`urgent` changes make things safe or take them down: a full disk does not stop them."""
        batches.carry_out(self.site, self.report, admitted, urgent)
        for change in admitted.changes:
            if isinstance(change, TakeSnapshot):
                self._in_snapshot = change.values

    def end(self) -> None:
        """The command has ended well."""
        self.carry(gate.admit([RecordEnd()], {}, Authority.NONE), urgent=True)

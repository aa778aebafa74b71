"""One command's work on one pipeline: its latest look, its goal, and its records."""

import json
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from milk_config import Config, MilkPipesError, confresolve
from milk_config.layout import StrPath, read_provenance
from milk_config.tree import toml_text
from milk_pipes.engine.ledger import Ledger
from milk_pipes.engine.params import Value
from milk_pipes.operate.applied import UnitSpec
from milk_pipes.operate.observe import Live
from milk_pipes.operate.site import Site
from milk_pipes.operate.snapshots import LAST, count_of, differences, write_snapshot
from milk_pipes.system.listener import QUIET, Action, Listener
from milk_pipes.system.locks import user_name

if TYPE_CHECKING:
    from milk_pipes.operate.goal import Goal
    from milk_pipes.operate.tmux import Tmux


class Session:
    def __init__(self, site: Site, listener: Listener, command: str, dry_run: bool = False) -> None:
        self.site, self.listener, self.command, self.dry_run = site, listener, command, dry_run
        self.ledger = Ledger(site.shm_dir, site.name)
        self.done: list[Action] = []
        self.closing = False  # on the way to cold, where a record that cannot be written stops nothing
        self.carried: dict[str, Value] = {}  # tuned values that outlast the FPS that held them
        self.sizes: dict[str, str] = {}  # of the FITS sources that check has opened, by stream
        self._saved: dict[str, Value] = {}  # `Applied.saved`, for when that cannot be recorded
        self.look()

    @classmethod
    def for_folder(cls, directory: StrPath, config: Config) -> Self:
        """A look at the machine on behalf of a confdir or a rootdir, whose configuration is the goal."""
        from milk_pipes.operate.goal import build_goal

        folder = Path(directory).resolve()
        site = Site(config.name, folder)
        with suppress(MilkPipesError):  # a confdir is no rival to the rootdir that was made from it
            if (
                (claim := site.claim())
                and claim.rootdir
                and read_provenance(claim.rootdir)["confdir"] == str(folder)
            ):
                site.rootdir = claim.rootdir
        session = cls(site, QUIET, "look", dry_run=True)
        session.config = config
        session.goal = build_goal(config, folder, session.live.engine, session.live.applied)
        return session

    def look(self) -> Live:
        self.live = live = Live(self.site, self._unit_names, self.ledger)
        # The claim and the ledger both tell the links, so either makes up for the loss of the other.
        if not self.ledger.recorded:
            self.ledger.links |= dict(live.applied.links.items() & live.links.items())
        elif not live.applied.units and live.our_links and (config := self.config_if_any()):
            linked = live.our_links.items()
            live.applied.modes = [
                m for m, own in config.systemlinkage.items() if own and own.items() <= linked
            ]
        return live

    @cached_property
    def config(self) -> Config:
        return confresolve(self.site.rootdir)

    def config_if_any(self) -> Config | None:
        """For what must work although the rootdir is broken or gone."""
        with suppress(MilkPipesError):
            return self.config
        return None

    def _unit_names(self) -> Collection[str]:
        return config.compute_units if (config := self.config_if_any()) else ()

    @cached_property
    def goal(self) -> "Goal":
        from milk_pipes.operate.goal import build_goal

        return build_goal(self.config, self.site.rootdir, self.live.engine, self.live.applied)

    @property
    def tmux(self) -> "Tmux":
        from milk_pipes.operate.tmux import Tmux, default_socket

        return Tmux((self.live.claim and self.live.claim.tmux) or default_socket())

    def save(self) -> None:
        """Record what is applied."""
        with suppress(*[OSError] * self.closing):
            if self.live.claim and not self.live.claim.flaw:
                self.live.applied.save(self.site.rundir)

    def save_ledger(self) -> None:
        with suppress(*[OSError] * self.closing):
            self.ledger.save()

    def adopt_streams(self) -> None:
        """Record the streams that our units made, while it can still be told that they did."""
        paths = {
            name: self.live.engine.stream_path(name) for name, held in self.live.streams.items() if held.ours
        }
        if new := {name: path for name, path in paths.items() if not self.ledger.owns(name, path)}:
            for name, path in new.items():
                with suppress(FileNotFoundError):
                    self.ledger.add(name, path)
            self.save_ledger()

    def specs(self, as_configured: bool = False) -> Mapping[str, UnitSpec]:
        """What live values are compared with: what was last applied, or what the rootdir now says."""
        live = self.live
        if live.applied.units:
            return live.applied.units | (live.applied.under(self.config) if as_configured else {})
        has_blocks = any(unit.fps for unit in live.units.values())  # then the claim is damaged or gone
        return self.goal.units if has_blocks and self.config_if_any() else {}

    def tuned(self) -> dict[str, Value]:
        return {difference.key: difference.live for difference in differences(self.live, self.specs())}

    def keep_tuned(self, at_risk: Iterable[str], undoes_last: bool = False) -> None:
        """Take a snapshot if any of these units or CU.PARAM holds a tuned value that none has yet."""
        names, applied = set(at_risk), self.live.applied
        tuned = self.tuned() if names else {}
        lost = [key for key in tuned if key in names or key.partition(".")[0] in names]
        saved = self._saved or applied.saved
        if all(repr(saved.get(key)) == repr(tuned[key]) for key in lost):
            return
        self._saved, count = tuned, count_of(tuned)
        # `last` is what a tired operator restores, so it must neither flip nor turn into a mere switch.
        minor = undoes_last or all(value and applied.is_switch(key) for key, value in tuned.items())
        for folder in (self.site.rootdir / "snapshots", self.ledger.folder / "snapshots"):
            with suppress(OSError):
                name = LAST
                if not self.dry_run:
                    taken = write_snapshot(folder, None, self.live, tuned, f"before {self.command}", minor)
                    is_away = folder.parent != self.site.rootdir
                    name = str(taken.path) if is_away else taken.name if undoes_last else LAST
                use = (
                    "" if minor and not undoes_last else f"kept for `milk-pipes restore {shlex.quote(name)}`"
                )
                self.tell([Action("snapshot", count, use)])
                break
        else:
            listing = "".join(f"\n  {key} = {toml_text(value)}" for key, value in tuned.items())
            if not self.closing:
                raise MilkPipesError(f"there is no room for a snapshot of {count}, so nothing is overwritten")
            self.listener.warning(f"there is no room for a snapshot, so note these {count}:{listing}")
        if not self.dry_run:
            applied.saved = tuned
            self.save()

    def tell(self, actions: Sequence[Action]) -> None:
        """Report actions, and append them to the journal."""
        if not actions:
            return
        self.done += actions
        self.listener.actions(actions)
        if self.dry_run or not self.site.rootdir.is_dir():
            return
        about = {"time": f"{datetime.now(UTC):%FT%T.%f}Z", "user": user_name(), "command": self.command}
        lines = [json.dumps(about | action._asdict(), ensure_ascii=False) + "\n" for action in actions]
        try:
            (self.site.rootdir / "logs").mkdir(exist_ok=True)
            with open(self.site.rootdir / "logs/journal.jsonl", "a", encoding="utf-8") as journal:
                journal.write("".join(lines))
        except OSError as error:  # a full disk must not keep anyone from opening the loop
            self.listener.warning(f"the journal cannot be written: {error.strerror}")

    def end(self) -> None:
        if self.live.applied.saved and not self.dry_run and self.site.rundir.exists():
            self.live.applied.saved = {}
            self.save()

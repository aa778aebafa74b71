"""How one run of one command looks at the pipeline. `job` adds the way to change it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from milk_config import Config, MilkPipesError, confresolve
from milk_pipes.operate import observe
from milk_pipes.operate.decide import tuning
from milk_pipes.operate.decide.state import flaws
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.model.units import UnitSpec
from milk_pipes.operate.observe.live import FewUnits, look, look_at_few
from milk_pipes.system.listener import Listener


class View:
    """It reads the rootdir once, and keeps no look and no goal: each step of a command asks for its own."""

    def __init__(self, site: Site, listener: Listener) -> None:
        self.site = site
        self.listener = listener
        self._config: Config | None = None
        self._reader: observe.goal.GoalReader | None = None
        self._specs_by_config: Mapping[str, UnitSpec] | None = None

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

    def require_deployed(self, claim: Claim | None) -> Claim:
        if not claim:
            if found := flaws(self.look()):
                raise MilkPipesError(f"{self.site.name} is inconsistent: {found[0]}")
            advice = "run `milk-pipes deploy` first"
            raise MilkPipesError(f"{self.site.name} is cold, so it has no live values; {advice}")
        return claim

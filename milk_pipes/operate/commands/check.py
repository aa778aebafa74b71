"""check: every mistake that can be known before a deploy."""

from collections.abc import Sequence
from pathlib import Path

from milk_config import Config, ConfigError, confresolve
from milk_config.layout import StrPath, is_confdir
from milk_config.resolve import sound_units
from milk_pipes.operate.check import confdir, review, units
from milk_pipes.operate.check.findings import Findings, Proposal, error, placed, warning
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.decide.state import flaws
from milk_pipes.operate.model.changes import Change
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.observe.goal import GoalReader
from milk_pipes.operate.observe.live import look
from milk_pipes.operate.observe.locate import site_for_folder


def proposal_of(view: View, goal: Goal, live: Live, changes: Sequence[Change]) -> Proposal:
    """For changes towards the rootdir's own goal."""
    return Proposal(view.site, view.config, view.reader(live).place, goal, live, changes)


def check(directory: StrPath, *, secrets: bool = False) -> Findings:
    """Check a confdir or a rootdir. With `secrets`, also try to read each one."""
    folder = Path(directory).resolve()
    try:
        config = confresolve(directory)
    except ConfigError as unresolved:
        return _despite(unresolved, folder)
    proposal = _deploying(folder, config)
    found = [*review.review(proposal), *confdir.secrets(config, fetch=secrets)]
    if is_confdir(folder):
        found += confdir.hooks(folder, config)
    if rival := proposal.live.rival:
        found.append(error(("name",), f"is taken by a pipeline deployed from {rival.rootdir}"))
    found += [warning(("name",), f"is inconsistent: {flaw}") for flaw in flaws(proposal.live)]
    return placed(config, found)


def _despite(unresolved: ConfigError, folder: Path) -> Findings:
    """A key that does not resolve need not hide the mistakes in the units that do."""
    errors = list(unresolved.problems)
    if config := sound_units(folder):
        found = units.programs_and_values(_deploying(folder, config), config.compute_units)
        errors += placed(config, found).errors
    return Findings(errors, warnings=[], unchecked=[])


def _deploying(folder: Path, config: Config) -> Proposal:
    site = site_for_folder(folder, config.name)
    live = look(site, lambda: config)
    reader = GoalReader(site, live, config, folder)
    goal = reader.goal(live, ask_again=config.compute_units)
    return Proposal(site, config, reader.place, goal, live, compare(goal, live))

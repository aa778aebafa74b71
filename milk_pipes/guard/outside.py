"""Journalling the values that other tools change: those changes that no command's line accounts for."""

from typing import Any

from milk_config.tree import toml_text
from milk_pipes.engine.params import Fps, as_written, is_output, same
from milk_pipes.guard.picture import Picture
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.model.units import ParamRef
from milk_pipes.operate.records.journal import JournalFollower
from milk_pipes.system.listener import Action


class _Block:
    """The values of one FPS that an operator may write."""

    def __init__(self, fps: Fps) -> None:
        self.fps = fps
        self.keys = [
            key
            for key, param in fps.params.items()
            if not (is_output(key) or param.blocked or key.startswith("conf."))
        ]
        self.seen = self.read()
        self.journalled = dict(zip(self.keys, self.seen, strict=True))
        self.is_accounted_for = True

    def read(self) -> list[Any]:
        return list(map(self.fps.get, self.keys))


class OutsideChanges:
    def __init__(self, picture: Picture, report: Report) -> None:
        self._report = report
        self._journal = JournalFollower(picture.site.rootdir)
        self._blocks: dict[str, _Block] = {}
        self.renew(picture)

    def renew(self, picture: Picture) -> None:
        """A new FPS is taken as it is found."""
        ours = {ref.unit: fps for ref, fps in picture.fps.items() if ref.pipeline == picture.site.name}
        kept = {name: block for name, block in self._blocks.items() if block.fps is ours.get(name)}
        self._blocks = {name: kept.get(name) or _Block(fps) for name, fps in ours.items()}

    def journal(self) -> None:
        """A value counts once it is the same on two calls. By then a command that wrote it has said so."""
        now = {name: block.read() for name, block in self._blocks.items()}
        just_set = self._follow_journal()
        for name, block in self._blocks.items():
            if block.is_accounted_for and now[name] == block.seen:
                continue
            block.is_accounted_for = True
            for key, before, value in zip(block.keys, block.seen, now[name], strict=True):
                param = block.fps.params[key]
                if same(param, value, block.journalled[key]):
                    continue
                if same(param, value, before) and ParamRef(name, key) not in just_set:
                    old, new = (as_written(param, each) for each in (block.journalled[key], value))
                    detail = f"{toml_text(old)} -> {toml_text(new)}, from outside"
                    self._report.add(Action("changed", f"{name}.{key}", detail), new)
                    block.journalled[key] = value
                else:
                    block.is_accounted_for = False
            block.seen = now[name]

    def _follow_journal(self) -> set[ParamRef]:
        written = set()
        for entry in self._journal.new_entries():
            ref = ParamRef.parse(str(entry.get("subject")))
            block = self._blocks.get(ref.unit)
            if entry.get("verb") == "set" and "value" in entry and block and ref.key in block.journalled:
                block.journalled[ref.key] = entry["value"]
                block.is_accounted_for = False
                written.add(ref)
        return written

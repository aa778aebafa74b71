"""Hooks and their tags: which are pending and why, and consolidating a confdir."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from milk_config import Config, ConfigError, MilkPipesError, confresolve
from milk_config.errors import unknown
from milk_config.layout import HOOK_SCRATCH, StrPath, read_toml
from milk_config.model import Hook
from milk_config.tree import KeyPath
from milk_pipes.provision.confdir import as_confdir, conf_files, is_remote, local_source
from milk_pipes.provision.hashes import Hasher, size_of
from milk_pipes.system import files
from milk_pipes.system.listener import QUIET, Action, Listener
from milk_pipes.system.locks import locked

_REFETCH = "asked for by --refetch"


class Hooks:
    """The hooks of one confdir."""

    def __init__(self, confdir: Path, config: Config) -> None:
        self.confdir, self.data, self.hooks = confdir, confdir / "data", config.hooks
        self.hashes: dict[str, str] = {}  # by stamp, from the tags
        self._tags = {hook.id: self._read_tag(hook) for hook in self.hooks}
        self._scripts = (
            [name for name in conf_files(confdir) if name.startswith("scripts/")] if self.hooks else []
        )

    def _tag_path(self, hook: Hook) -> Path:
        return self.data / f"{hook.product}.tag"

    def _read_tag(self, hook: Hook) -> dict[str, Any]:
        with suppress(ConfigError):
            tag = read_toml(self._tag_path(hook))
            if "content_hash" in tag and all(type(tag.get(key)) is dict for key in ("inputs", "stamps")):
                self.hashes |= tag["stamps"]
                return tag
        return {}

    def inputs(self, hook: Hook) -> dict[str, Path]:
        """The files whose change makes a hook pending."""
        command = " ".join(hook.command or ())
        named = [name for name in self._scripts if re.search(rf"{re.escape(name)}(?![\w.-])", command)]
        products = {other.product for other in self.hooks}
        return {
            name: (self.data if name in products else self.confdir) / os.path.expanduser(name)
            for name in (*named, *hook.inputs)
        }

    def _why(self, hook: Hook, hasher: Hasher) -> str:
        tag, content = self._tags[hook.id], hasher.of(self.data / hook.product)
        if content is None:
            return f"its product {hook.product} is missing"
        if not tag:
            return "its tag is missing or damaged"
        if tag.get("decl_digest") != _declaration_digest(hook):
            return "its declaration changed"
        if tag["content_hash"] != content:
            return f"the content of {hook.product} changed"
        changed = (
            name for name, path in self.inputs(hook).items() if hasher.of(path) != tag["inputs"].get(name)
        )
        return next((f"its input {name} changed" for name in changed), "")

    def pending(self, refetch: Collection[str] = ()) -> dict[str, str]:
        """Why each pending hook is so, by id. Nothing is run, so one that follows another counts too."""
        found: dict[str, str] = {}
        for hook in self.hooks:
            read = self.inputs(hook).values()
            waits = (
                f"it reads {h.product}" for h in self.hooks if h.id in found and self.data / h.product in read
            )
            why = _REFETCH if hook.id in refetch else self._why(hook, Hasher(self.hashes)) or next(waits, "")
            if why:
                found[hook.id] = why
        return found

    def obstacles(self) -> Iterator[tuple[KeyPath, str, bool]]:
        """What would stop a pending hook: its key, why, and whether that is certain."""
        from shutil import which

        pending, made = self.pending(), [self.data / hook.product for hook in self.hooks]
        for index, hook in enumerate(self.hooks):
            if hook.id not in pending:
                continue
            for name, path in self.inputs(hook).items():
                if path not in made and not path.exists():
                    yield ("hooks", index, "inputs"), f"{name} does not exist", True
            if why := self._why_it_cannot_run(hook, made):
                yield ("hooks", index, "command"), why, True
            if hook.source and not (source := local_source(self.confdir, hook.source)).exists():
                if not is_remote(hook.source):
                    yield ("hooks", index, "source"), f"{source} does not exist", source not in made
                else:
                    lacking = "" if which("rsync") else ", and rsync is not installed"
                    yield ("hooks", index, "source"), f"is on another machine{lacking}", bool(lacking)

    def _why_it_cannot_run(self, hook: Hook, yet_to_be_made: Collection[Path] = ()) -> str:
        from shutil import which

        for place, word in enumerate(hook.command or ()):
            path, is_python = Path(os.path.normpath(self.data / word)), word.endswith(".py")
            if any(map(path.is_relative_to, yet_to_be_made)) or "\0" in word:
                continue
            is_script = word.startswith("../scripts/") or (place == 0 and (is_python or "/" in word))
            if is_script and not os.path.exists(path) and (place == 0 or not re.search(r"\s", word)):
                hint = f"; did you mean ../{word}?" * os.path.exists(self.confdir / word)
                return f"{word} does not exist, as seen from data/{hint}"
            if place == 0 and not is_python:
                if not (program := which(str(path) if is_script else word, path=hook.env.get("PATH"))):
                    return f"{word} is not executable; chmod +x it" if is_script else f"{word} is not on PATH"
                with suppress(PermissionError), open(program, "rb") as file:
                    if re.match(rb"#![^\n]*\r", file.read(200)):
                        return f"{word} has Windows line endings, which a shell cannot read; save it with LF"
        return ""

    def run_pending(self, refetch: Collection[str], lock: int, listener: Listener) -> list[Action]:
        done = []
        for hook in self.hooks:
            hasher = Hasher(self.hashes)
            if why := _REFETCH if hook.id in refetch else self._why(hook, hasher):
                done.append(Action("run", hook.id, why))
                listener.actions(done[-1:])
                hasher.used.clear()
                self._run(hook, hasher, lock, listener)
            elif hasher.used != self._tags[hook.id]["stamps"]:  # touched or moved, and still the same
                with suppress(OSError):
                    files.write_toml(self._tag_path(hook), {**self._tags[hook.id], "stamps": hasher.used})
            self.hashes |= hasher.used
        return done

    def _run(self, hook: Hook, hasher: Hasher, lock: int, listener: Listener) -> None:
        from milk_pipes.provision.hookrun import making

        # Hashed first, so that an edit made while the hook runs leaves it pending.
        inputs = {name: hasher.of(path) for name, path in self.inputs(hook).items()}
        if missing := [name for name, digest in inputs.items() if digest is None]:
            raise MilkPipesError(f"hook {hook.id} cannot run: its input {missing[0]} is missing")
        if why := self._why_it_cannot_run(hook):
            raise MilkPipesError(f"hook {hook.id} cannot run: {why}")
        with making(hook, self.confdir, lock, listener):
            self._write_tag(hook, hasher, inputs)

    def accept_products(self) -> None:
        """Tag the products that are here as up to date, though their hooks ran elsewhere."""
        for hook in self.hooks:
            if (self.data / hook.product).exists():
                hasher = Hasher()
                self._write_tag(
                    hook, hasher, {name: hasher.of(path) for name, path in self.inputs(hook).items()}
                )

    def _write_tag(self, hook: Hook, hasher: Hasher, inputs: Mapping[str, str | None]) -> None:
        tag = {
            "hook_id": hook.id,
            "decl_digest": _declaration_digest(hook),
            "content_hash": hasher.of(self.data / hook.product),
            "size": size_of(self.data / hook.product),
            "source": hook.source or " ".join(hook.command or ()),
            "time": datetime.now(UTC).replace(microsecond=0),
            "inputs": {name: digest for name, digest in inputs.items() if digest},
            "stamps": hasher.used,
        }
        files.write_toml(self._tag_path(hook), tag)


def _declaration_digest(hook: Hook) -> str:
    env = dict(hook.env) if hook.command else {}  # what a fetch yields does not depend on it
    declared = {**hook._asdict(), "env": env, "secrets": dict(hook.secrets), "timeout": None}
    return hashlib.sha256(json.dumps(declared, sort_keys=True).encode()).hexdigest()


@contextmanager
def consolidated(
    confdir: Path, config: Config, listener: Listener, refetch: Collection[str] = ()
) -> Iterator[list[Action]]:
    """Run the pending hooks, then hold the confdir's lock, so that its products stay as they are."""
    with locked(confdir, str(confdir)) as lock:
        if (confdir / "data" / HOOK_SCRATCH).exists():
            from milk_pipes.provision.hookrun import recover

            recover(confdir / "data")
        yield Hooks(confdir, config).run_pending(refetch, lock, listener)


def consolidate(
    confdir: StrPath,
    *,
    refetch: Collection[str] = (),
    refetch_all: bool = False,
    dry_run: bool = False,
    overrides: Mapping[str, Any] | None = None,
    listener: Listener = QUIET,
) -> list[Action]:
    """Run the pending hooks, and return what ran and why. `refetch` names hooks to run regardless."""
    folder = as_confdir(confdir)
    config = confresolve(folder, overrides)
    ids = [hook.id for hook in config.hooks]
    for name in refetch:
        if name not in ids:
            raise MilkPipesError(unknown("hook", name, ids))
    forced = ids if refetch_all else refetch
    if dry_run:
        actions = [Action("run", name, why) for name, why in Hooks(folder, config).pending(forced).items()]
        listener.actions(actions)
        return actions
    with consolidated(folder, config, listener, forced) as actions:
        return actions

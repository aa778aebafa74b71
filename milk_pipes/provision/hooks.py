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
from milk_pipes.system.listener import QUIET, Action, Failure, Listener
from milk_pipes.system.locks import locked


class Hooks:
    """The hooks of one confdir."""

    def __init__(self, confdir: Path, config: Config) -> None:
        self.confdir = confdir
        self.data = confdir / "data"
        self.hooks = config.hooks
        self.hashes: dict[str, str] = {}  # by stamp, from the tags
        self._tags = {hook.id: self._read_tag(hook) for hook in self.hooks}
        self._scripts: list[str] = []
        if self.hooks:
            self._scripts = [name for name in conf_files(confdir) if name.startswith("scripts/")]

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
        paths = {}
        for name in (*named, *hook.inputs):
            folder = self.data if name in products else self.confdir
            paths[name] = folder / os.path.expanduser(name)
        return paths

    def _input_hashes(self, hook: Hook, hasher: Hasher) -> dict[str, str | None]:
        return {name: hasher.of(path) for name, path in self.inputs(hook).items()}

    def _why(self, hook: Hook, hasher: Hasher, refetch: Collection[str]) -> str:
        """Why a hook is pending; empty if it is not."""
        if hook.id in refetch:
            return "asked for by --refetch"
        tag = self._tags[hook.id]
        content = hasher.of(self.data / hook.product)
        if content is None:
            return f"its product {hook.product} is missing"
        if not tag:
            return "its tag is missing or damaged"
        if tag.get("decl_digest") != _declaration_digest(hook):
            return "its declaration changed"
        if tag["content_hash"] != content:
            return f"the content of {hook.product} changed"
        for name, path in self.inputs(hook).items():
            if hasher.of(path) != tag["inputs"].get(name):
                return f"its input {name} changed"
        return ""

    def pending(self, refetch: Collection[str] = ()) -> dict[str, str]:
        """Why each pending hook is so, by id. Nothing is run, so one that follows another counts too."""
        found: dict[str, str] = {}
        for hook in self.hooks:
            why = self._why(hook, Hasher(self.hashes), refetch) or self._why_it_follows(hook, found)
            if why:
                found[hook.id] = why
        return found

    def _why_it_follows(self, hook: Hook, pending: Collection[str]) -> str:
        """A hook is pending too if it reads the product of one that is."""
        read = self.inputs(hook).values()
        for other in self.hooks:
            if other.id in pending and self.data / other.product in read:
                return f"it reads {other.product}"
        return ""

    def obstacles(self) -> Iterator[tuple[KeyPath, str, bool]]:
        """What would stop a pending hook: its key, why, and whether that is certain."""
        pending = self.pending()
        made = [self.data / hook.product for hook in self.hooks]
        for index, hook in enumerate(self.hooks):
            if hook.id not in pending:
                continue
            for name, path in self.inputs(hook).items():
                if path not in made and not path.exists():
                    yield ("hooks", index, "inputs"), f"{name} does not exist", True
            if why := self._why_it_cannot_run(hook, made):
                yield ("hooks", index, "command"), why, True
            if obstacle := self._source_obstacle(hook, made):
                why, is_certain = obstacle
                yield ("hooks", index, "source"), why, is_certain

    def _source_obstacle(self, hook: Hook, yet_to_be_made: Collection[Path]) -> tuple[str, bool] | None:
        """What may stop a fetch, and whether that is certain."""
        if not hook.source:
            return None
        path = local_source(self.confdir, hook.source)
        if path.exists():
            return None
        if not is_remote(hook.source):
            return f"{path} does not exist", path not in yet_to_be_made
        if _which("rsync"):
            return "is on another machine", False
        return "is on another machine, and rsync is not installed", True

    def _why_it_cannot_run(self, hook: Hook, yet_to_be_made: Collection[Path] = ()) -> str:
        for place, word in enumerate(hook.command or ()):
            path = Path(os.path.normpath(self.data / word))
            if any(path.is_relative_to(product) for product in yet_to_be_made) or "\0" in word:
                continue
            if place == 0:
                why = self._fault_of_program(word, path, hook.env.get("PATH"))
            else:
                why = self._fault_of_argument(word, path)
            if why:
                return why
        return ""

    def _fault_of_program(self, word: str, path: Path, search_path: str | None) -> str:
        is_python = word.endswith(".py")
        is_script = is_python or "/" in word
        if is_script and not os.path.exists(path):
            return self._does_not_exist(word)
        if is_python:
            return ""
        program = _which(str(path) if is_script else word, search_path)
        if not program:
            return f"{word} is not executable; chmod +x it" if is_script else f"{word} is not on PATH"
        with suppress(PermissionError), open(program, "rb") as file:
            if re.match(rb"#![^\n]*\r", file.read(200)):
                return f"{word} has Windows line endings, which a shell cannot read; save it with LF"
        return ""

    def _fault_of_argument(self, word: str, path: Path) -> str:
        # With a space in it, it may be a whole line for `sh -c`.
        names_a_script = word.startswith("../scripts/") and not re.search(r"\s", word)
        if names_a_script and not os.path.exists(path):
            return self._does_not_exist(word)
        return ""

    def _does_not_exist(self, word: str) -> str:
        why = f"{word} does not exist, as seen from data/"
        if os.path.exists(self.confdir / word):
            why += f"; did you mean ../{word}?"
        return why

    def run_pending(self, refetch: Collection[str], lock: int, listener: Listener) -> list[Action]:
        done = []
        for hook in self.hooks:
            hasher = Hasher(self.hashes)
            if why := self._why(hook, hasher, refetch):
                action = Action("run", hook.id, why)
                hasher.used.clear()
                listener.began(action)
                try:
                    self._run(hook, hasher, lock, listener)
                except (Exception, KeyboardInterrupt) as error:
                    listener.failures([Failure.from_error(action, error)])
                    raise
                listener.actions([action])
                done.append(action)
            elif hasher.used != self._tags[hook.id]["stamps"]:  # touched or moved, and still the same
                with suppress(OSError):
                    files.write_toml(self._tag_path(hook), {**self._tags[hook.id], "stamps": hasher.used})
            self.hashes |= hasher.used
        return done

    def _run(self, hook: Hook, hasher: Hasher, lock: int, listener: Listener) -> None:
        from milk_pipes.provision.hookrun import making  # loads subprocess, and most calls run no hook

        # Hashed first, so that an edit made while the hook runs leaves it pending.
        inputs = self._input_hashes(hook, hasher)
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
                self._write_tag(hook, hasher, self._input_hashes(hook, hasher))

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


def _which(program: str, search_path: str | None = None) -> str | None:
    import shutil  # slow to load, and only a pending hook needs it

    return shutil.which(program, path=search_path)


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
            from milk_pipes.provision.hookrun import recover  # loads subprocess, and is seldom needed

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

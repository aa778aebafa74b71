"""Where things are in a confdir and a rootdir, and how their TOML files are read."""

import os
import re
from typing import Any

import tomli

from milk_config import limits
from milk_config.errors import ConfigError, Problem

StrPath = str | os.PathLike[str]

CONF_FILE = "conf.toml"
PROVENANCE = "provenance.toml"
PROVENANCE_FORMAT = 1
# Parts of a rootdir that a resync has committed and not yet moved into place. Readers look here
# first, so they see the whole old rootdir or the whole new one whenever the resync is killed.
INCOMING = ".incoming"
HOOK_SCRATCH = ".milk-pipes"  # in data/, while a hook runs


def is_confdir(folder: StrPath) -> bool:
    return os.path.isfile(os.path.join(folder, CONF_FILE))


def is_rootdir(folder: StrPath) -> bool:
    return not is_confdir(folder) and os.path.isfile(rootdir_part(folder, PROVENANCE))


def rootdir_part(rootdir: StrPath, part: str) -> str:
    """The path that now holds `conf`, `kind`, `provenance.toml` or `initdata/<product>`."""
    incoming = os.path.join(rootdir, INCOMING, part)
    return incoming if os.path.lexists(incoming) else os.path.join(rootdir, part)


def stays_inside(relative: str) -> bool:
    """Whether a path names something below the folder that it is relative to."""
    first = os.path.normpath(relative).split("/")[0]
    return first not in ("", ".", "..") and "\0" not in relative


def read_text(path: StrPath, label: str) -> str:
    """The text of a TOML file, which errors call `label`."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = file.read(min(size, limits.MAX_FILE_BYTES) + 1)
        if len(data) <= limits.MAX_FILE_BYTES:
            return data.decode("utf-8-sig")
        problem = Problem(label, f"is larger than the limit of {limits.MAX_FILE_BYTES // 2**20} MiB")
    except OSError as error:
        problem = Problem(label, f"cannot be read: {error.strerror}")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = Problem(label, "is not UTF-8 text; save it as UTF-8", label, line)
    raise ConfigError([problem])


def parse_toml(text: str, label: str) -> dict[str, Any]:
    try:
        tree = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        found = error.doc[error.pos : error.pos + 1]
        # Curly quotes and no-break spaces come from word processors and look right on screen.
        hint = f", at {found!r}" if re.match(r"[^\t\n -~]", found) else ""
        why = f"is not valid TOML: {error.msg}{hint}, in column {error.colno}"
        raise ConfigError([Problem(label, why, label, error.lineno)]) from None
    except (RecursionError, ValueError) as error:
        raise ConfigError([Problem(label, f"is over a limit on nesting or size: {error}")]) from None
    if over := limits.exceeded(tree):
        raise ConfigError([Problem(label, over)])
    return tree


def read_toml(path: StrPath) -> dict[str, Any]:
    return parse_toml(read_text(path, os.fspath(path)), os.fspath(path))


def read_provenance(rootdir: StrPath) -> dict[str, Any]:
    path = rootdir_part(rootdir, PROVENANCE)
    provenance = read_toml(path)
    version = provenance.get("format")
    if isinstance(version, int) and version > PROVENANCE_FORMAT:
        raise ConfigError([Problem(path, f"has format {version}; upgrade milk-pipes to open it")])
    expected = {"name": str, "confdir": str, "overrides": dict, "artifacts": dict}
    is_whole = all(type(provenance.get(key)) is kind for key, kind in expected.items())
    if version != PROVENANCE_FORMAT or not is_whole:
        raise ConfigError([Problem(path, "is damaged; restore it, or init a new rootdir from conf/")])
    return provenance

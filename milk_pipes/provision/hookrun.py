"""Running one hook. However that ends, there is a whole product, old or new, and no process."""

import os
import select
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from milk_config import MilkPipesError
from milk_config.layout import HOOK_SCRATCH
from milk_config.model import Hook
from milk_pipes.provision.confdir import is_remote, local_source
from milk_pipes.system import families, files
from milk_pipes.system.listener import Listener
from milk_pipes.system.processes import describe_exit
from milk_pipes.system.secrets import fetch_secrets
from milk_pipes.system.waiting import wait_for

# The hook tells the watchdog its pid. If we die before saying "done", the watchdog clears up.
_ANNOUNCE = 'echo $$ >&0; exec "$@" </dev/null'
_WATCHDOG = 'read -r pid; read -r done || exec "$0" -P -m milk_pipes.provision.hookrun "$1" "$pid"'
_MARK = "MILK_PIPES_HOOK"  # in its environment, which tells even a child that has left the family
_LINES_KEPT = 15
_KILL_SECONDS = 2


def recover(data: Path) -> None:
    """Put back a product that was moved aside for a hook which did not finish."""
    scratch = data / HOOK_SCRATCH
    for previous in (scratch / "previous").glob("*"):
        files.remove(data / previous.name)
        previous.rename(data / previous.name)
    for marker in (scratch / "absent").glob("*"):
        files.remove(data / marker.name)
    files.remove(scratch)


@contextmanager
def making(hook: Hook, confdir: Path, lock: int, listener: Listener) -> Iterator[None]:
    """Make the product. The previous one comes back unless the caller gets to its end too."""
    data = confdir / "data"
    product = data / hook.product
    scratch = data / HOOK_SCRATCH
    scratch.mkdir(parents=True)
    try:
        fetched = _fetch(hook, confdir, lock, listener) if hook.source else None
        keep = _move_aside(product, scratch)
        if fetched:
            fetched.rename(product)
        elif hook.command:
            interpreter = [sys.executable] if hook.command[0].endswith(".py") else []
            _run(hook, [*interpreter, *hook.command], data, lock, listener)
        if not product.is_file() and not product.is_dir():
            raise MilkPipesError(f"hook {hook.id} ended without creating its product, {hook.product}")
        yield
        keep.rename(scratch / "replaced")
    except OSError as error:
        raise MilkPipesError(f"hook {hook.id} failed: {error}") from None
    finally:
        recover(data)


def _move_aside(product: Path, scratch: Path) -> Path:
    """Returns the folder that tells `recover` how things were."""
    if os.path.lexists(product):
        keep = scratch / "previous"
        keep.mkdir()
        product.rename(keep / product.name)
    else:
        keep = scratch / "absent"
        keep.mkdir()
        (keep / product.name).touch()
    return keep


def _fetch(hook: Hook, confdir: Path, lock: int, listener: Listener) -> Path:
    """The source's content, in the scratch folder."""
    source = str(hook.source)
    data = confdir / "data"
    target = data / HOOK_SCRATCH / "fetched"
    local = local_source(confdir, source)
    if local.exists():
        if data.resolve().is_relative_to(local.resolve()):
            raise MilkPipesError(f"hook {hook.id} cannot fetch {source}, which holds data/ itself")
        files.copy(local, target)
        return target
    if not is_remote(source):
        raise MilkPipesError(f"hook {hook.id} failed: its source {local} does not exist")
    target.mkdir()
    # Into a folder, since only the other end knows whether the source is one. -s keeps its name from a shell.
    remote = source.rstrip("/").replace(":~/", ":", 1)
    _run(hook, ["rsync", "-a", "-s", "--copy-links", "--", remote, f"{target}/"], data, lock, listener)
    named = target / remote.replace(":", "/").rpartition("/")[2]
    fetched = named if list(target.iterdir()) == [named] else target
    if fetched.is_dir():
        fetched.chmod(fetched.stat().st_mode | 0o700)
    return fetched


def _run(hook: Hook, argv: Sequence[str], data: Path, lock: int, listener: Listener) -> None:
    secrets = fetch_secrets(hook.secrets)
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, sys.executable, data],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    )
    with (
        watchdog,
        subprocess.Popen(
            ["/bin/sh", "-c", _ANNOUNCE, "sh", *argv],
            cwd=data,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **hook.env, **secrets, _MARK: str(data)},
            stdin=watchdog.stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=hook.type == "command",  # ssh may need our terminal, for a password
        ) as process,
    ):
        last: deque[str] = deque(maxlen=_LINES_KEPT)
        try:
            for line in _lines(process, hook.timeout):
                last.append(_masked(line, secrets))
                listener.output(last[-1])
            why = describe_exit(process.returncode) if process.returncode else ""
        except TimeoutError:
            why = f"timed out after {hook.timeout:g} s"
        finally:
            _kill(process.pid, None if process.returncode == 0 else data)
            watchdog.communicate(b"done\ndone\n")
    if why:
        raise MilkPipesError("\n  | ".join([f"hook {hook.id} failed: {why}", *last]))


def _lines(process: "subprocess.Popen[bytes]", timeout: float | None) -> Iterator[str]:
    """Its output, until it ends: a child that it leaves behind may hold the pipe for ever."""
    assert process.stdout
    deadline = time.monotonic() + (timeout or float("inf"))
    pipe = process.stdout.fileno()
    rest = b""
    ended = False
    while not ended:
        ended = process.poll() is not None
        readable = select.select([pipe], [], [], 0 if ended else 0.02)[0]
        chunk = os.read(pipe, 2**20) if readable else b""
        *whole, rest = (rest + chunk).split(b"\n")
        late = not ended and time.monotonic() > deadline
        if rest and (ended or late or len(rest) > 2**20):
            whole.append(rest)
            rest = b""
        yield from (line.decode(errors="replace").rstrip() for line in whole)
        if late:
            raise TimeoutError
        if readable and not chunk:
            wait_for(lambda: process.poll() is not None, 0.02)


def _masked(line: str, secrets: Mapping[str, str]) -> str:
    for value in secrets.values():
        for part in filter(None, value.splitlines()):
            line = line.replace(part, "***")
    return line


def _kill(pid: int, failed_in: Path | None) -> None:
    """A hook that succeeds may leave a daemon, as ssh does for its next connection."""
    table = families.ProcessTable()
    roots = [pid]
    for other, member in table.members.items():
        if _group_of(other) == pid or (
            failed_in and families.environment(member).get(_MARK) == str(failed_in)
        ):
            roots.append(other)
    family = table.families(roots)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    families.end(family, [signal.SIGKILL], _KILL_SECONDS)


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


if __name__ == "__main__":
    if sys.argv[2]:
        _kill(int(sys.argv[2]), Path(sys.argv[1]))
    recover(Path(sys.argv[1]))

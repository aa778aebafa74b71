"""Ending work as Ctrl-C would, so that it cleans up: on a signal, or because another command asks.

The other command asks through a door, which is a named pipe. That reaches work in any thread of any
account, and never signals a process by mistake. Work is interrupted once only, so its cleanup is not.
"""

import os
import select
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_WAKE = signal.SIGURG  # it ends a sleep of the main thread, and is ignored once our handler has gone
_MESSAGE_BYTES = 512


class Interrupted(KeyboardInterrupt):
    """Its text says by what."""

    def __init__(self) -> None:
        super().__init__(why_interrupted())


class _Work:
    """What one thread is doing."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.is_main = threading.current_thread() is threading.main_thread()
        self.why = ""
        self.doors: dict[Path, threading.Event] = {}  # those that are open, each with whether it was used

    def on_signal(self, number: int, _: object) -> None:
        if not self.why:
            self.why = signal.Signals(number).name
            raise Interrupted

    def on_wake(self, *_: object) -> None:
        if self.why:
            raise Interrupted

    def on_request(self, why: str) -> None:
        """Called in the thread that listens at a door."""
        if self.why:
            return
        self.why = why
        if self.is_main:
            signal.pthread_kill(self.thread, _WAKE)
        else:
            import ctypes  # slow to load, and seldom needed

            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.thread), ctypes.py_object(Interrupted)
            )


_work_by_thread: dict[int, _Work] = {}


def why_interrupted() -> str:
    """What has interrupted this thread's work; empty if nothing has."""
    work = _work_by_thread.get(threading.get_ident())
    return work.why if work else ""


@contextmanager
def interruptible(number: signal.Signals, door: Path | None) -> Iterator[threading.Event]:
    """The block ends with `Interrupted` on that signal, or on `interrupt(door)`, which also sets the event.

    A signal that the program handles or ignores is left to it.
    """
    with ExitStack() as stack:
        work = _work_by_thread.get(threading.get_ident())
        if not work:
            work = _work_by_thread[threading.get_ident()] = _Work()
            stack.callback(_work_by_thread.pop, work.thread)
        if work.is_main:
            stack.callback(signal.signal, _WAKE, signal.signal(_WAKE, work.on_wake))
            if signal.getsignal(number) in (signal.SIG_DFL, bear_with):
                stack.callback(signal.signal, number, signal.signal(number, work.on_signal))
        if door and door not in work.doors:  # a plan may run another
            work.doors[door] = threading.Event()
            stack.callback(work.doors.pop, door)
            with suppress(OSError):  # with no door it is merely not interrupted
                _listen(door, work, stack)
        yield work.doors[door] if door else threading.Event()


def bear_with(*_: object) -> None:
    """A handler that ignores its signal, except in a block that is interruptible by it."""


def _listen(door: Path, work: _Work, stack: ExitStack) -> None:
    with suppress(FileExistsError):
        os.mkfifo(door)
        door.chmod(door.parent.stat().st_mode & 0o666)
    requests = os.open(door, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
    stack.callback(os.close, requests)
    ended, ending = os.pipe()
    stack.callback(os.close, ended)

    def wait() -> None:
        waiting = select.poll()
        waiting.register(requests, select.POLLIN)
        waiting.register(ended, select.POLLIN)
        if requests in dict(waiting.poll()):
            work.doors[door].set()
            work.on_request(os.read(requests, _MESSAGE_BYTES).decode(errors="replace").partition("\n")[0])

    listener = threading.Thread(target=wait, daemon=True)
    listener.start()
    stack.callback(listener.join)
    stack.callback(os.close, ending)
    stack.callback(os.write, ending, b"\n")  # closing is not enough, as a task may have forked


def interrupt(door: Path, why: str) -> bool:
    """Whether any work was there to be interrupted. It does not wait for that work to end.

    Work does not interrupt itself.
    """
    own = _work_by_thread.get(threading.get_ident())
    if own and door in own.doors:
        return False
    try:
        descriptor = os.open(door, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except PermissionError:
        raise
    except OSError:  # there is no door, or nobody listens at it
        return False
    with suppress(BlockingIOError, BrokenPipeError):  # it has been told often enough, or has just ended
        os.write(descriptor, f"{why}\n".encode())
    os.close(descriptor)
    return True

"""Running a program's short commands, such as fpsinit, several at once."""

import os
import subprocess
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from milk_pipes.operate.host.logs import quoted_output
from milk_pipes.operate.model.units import Program
from milk_pipes.system.processes import describe_exit
from milk_pipes.system.waiting import patience, wait_for

_AT_ONCE = 2 * len(os.sched_getaffinity(0))
_OUTPUT_BYTES = 2**20


class Call(NamedTuple):
    argv: Sequence[str]
    env: dict[str, str]
    cwd: Path


class Ended(NamedTuple):
    failure: str  # how it failed; empty if it did not
    output: str


def run_calls(calls: Iterable[Call]) -> list[Ended]:
    ended = []
    running: deque[_Running] = deque()
    try:
        for call in calls:
            if len(running) == _AT_ONCE:
                ended.append(running.popleft().finish())
            running.append(_Running(call))
        while running:
            ended.append(running.popleft().finish())
    finally:
        for each in running:
            each.close()
    return ended


def why_no_fps(fpsinit: Ended, program: Program) -> str:
    if fpsinit.failure:
        return f"its fpsinit failed: {fpsinit.failure}{quoted_output(fpsinit.output)}"
    advice = "; a Python unit ends by calling its class's main()" if program.words[0].endswith(".py") else ""
    return f"its fpsinit made no FPS{advice}{quoted_output(fpsinit.output)}"


class _Running:
    """Its output goes to memory, and not to a pipe that a child of its own could hold open."""

    def __init__(self, call: Call) -> None:
        self._output = os.memfd_create("output")
        self._process: subprocess.Popen[bytes] | None = None
        self._failure = ""
        try:
            self._process = subprocess.Popen(
                call.argv,
                env=call.env,
                cwd=call.cwd,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
            )
        except OSError as error:
            self._failure = f"cannot be run: {error.strerror}"
            if isinstance(error, FileNotFoundError):
                self._failure += "; its #! line may name a missing program, or end in a Windows line ending"

    def finish(self) -> Ended:
        try:
            failure = self._failure or self._wait()
            return Ended(failure, os.pread(self._output, _OUTPUT_BYTES, 0).decode(errors="replace"))
        finally:
            self.close()

    def _wait(self) -> str:
        process = self._process
        assert process
        if not wait_for(lambda: process.poll() is not None, patience()):
            return f"did not end within {patience():g} s"
        return describe_exit(process.returncode) if process.returncode else ""

    def close(self) -> None:
        os.close(self._output)
        if self._process:
            self._process.kill()
            self._process.wait()

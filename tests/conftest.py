import os
import signal

import pytest

from support import Machine, needs_milk, write_confdir

# A run that a script starts with `&` ignores Ctrl-C, and so would each command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _private(engine, tmp_path, monkeypatch):
    machine = Machine(tmp_path, engine)
    for name in [name for name in os.environ if name.startswith(("MILK_PIPES", "TMUX", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    for name, value in machine.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield machine
    machine.close()


@pytest.fixture(params=["embedded", pytest.param("milk", marks=needs_milk)])
def machine(request, tmp_path, monkeypatch):
    """The contract of both engines."""
    yield from _private(request.param, tmp_path, monkeypatch)


@pytest.fixture
def embedded(tmp_path, monkeypatch):
    """For what no engine has a part in."""
    yield from _private("embedded", tmp_path, monkeypatch)


@pytest.fixture(params=[pytest.param("milk", marks=needs_milk)])
def milk(tmp_path, monkeypatch):
    yield from _private("milk", tmp_path, monkeypatch)


@pytest.fixture
def confdir(tmp_path):
    return lambda *args, **options: write_confdir(tmp_path / "demo-conf", *args, **options)

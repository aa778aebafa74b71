"""Secrets: an ID in the configuration, a value only in the environment of the process that needs it."""

import os
import subprocess
from collections.abc import Mapping

from milk_config import MilkPipesError
from milk_pipes.system.processes import describe_exit

FETCH_VARIABLE = "MILK_PIPES_SECRET_FETCH"
_FETCH_SECONDS = 60


def fetch_secrets(ids: Mapping[str, str]) -> dict[str, str]:
    return {name: fetch_secret(secret_id) for name, secret_id in ids.items()}


def fetch_secret(secret_id: str) -> str:
    command = os.environ.get(FETCH_VARIABLE)
    if not command:
        raise MilkPipesError(f"cannot read secret {secret_id}: {FETCH_VARIABLE} is not set")
    argv = ["/bin/sh", "-c", f'{command} "$1"', "sh", secret_id]
    try:
        # Its output stays out of every message: a failing command may still have printed the value.
        done = subprocess.run(argv, capture_output=True, timeout=_FETCH_SECONDS)
    except subprocess.TimeoutExpired:
        raise MilkPipesError(f"cannot read secret {secret_id}: {FETCH_VARIABLE} timed out") from None
    value = os.fsdecode(done.stdout).rstrip("\r\n")
    if done.returncode or not value or "\0" in value:
        why = describe_exit(done.returncode) if done.returncode else "no text"
        raise MilkPipesError(f"cannot read secret {secret_id}: {FETCH_VARIABLE} gave {why}")
    return value

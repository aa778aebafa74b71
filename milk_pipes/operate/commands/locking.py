"""The pipeline's lock: one command at a time changes it. `open` and `set` do without."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from milk_config.layout import INCOMING
from milk_pipes.engine.ledger import make_state_folder
from milk_pipes.operate import commands
from milk_pipes.operate.commands.job import Job
from milk_pipes.system.interruptions import interrupt, interruptible
from milk_pipes.system.locks import BusyError, locked


@contextmanager
def holding_lock(job: Job, stops: bool) -> Iterator[None]:
    """A command that `stops` things interrupts whatever holds the lock, and is not interrupted in its turn.

    If the holder does not let go in time, it goes ahead without the lock.
    """
    site = job.site
    folder = make_state_folder(site.shm_dir, site.name)

    def when_held() -> None:
        if stops:
            with suppress(PermissionError):
                interrupt(site.lock_door, f"`milk-pipes {job.report.command}`")

    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder, site.name, folder / "holder", when_held=when_held))
        except BusyError as busy:
            if not stops:
                raise
            job.listener.warning(f"{busy.holder} does not let go of the lock, so this goes ahead without it")
        stack.callback(commands.guarding.keep_guarded, job)
        stack.enter_context(interruptible(signal.SIGTERM, None if stops else site.lock_door))
        job.forget_rootdir()
        if (site.rootdir / INCOMING).exists():
            commands.apply.finish_killed_resync(job)
        yield
        job.end()

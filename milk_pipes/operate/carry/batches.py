"""Carrying out a list of changes, one type after another.

Round each batch the applied record is brought up to date, and each change is reported with its outcome.
Before one that disturbs a loop, that loop is opened. After a batch that fails, the rest are skipped.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from itertools import groupby
from typing import Any

from milk_config import MilkPipesError
from milk_pipes.operate import carry
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.carry.work import Result, Work
from milk_pipes.operate.decide import bookkeeping, switches
from milk_pipes.operate.decide.gate import Admitted
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model import changes
from milk_pipes.operate.model.changes import Change, Disturbance, actions_of
from milk_pipes.system.listener import Failure, Outcome, why_of

Carrier = Callable[[Work, Sequence[Any]], Iterator[Result]]


def carrier_of(change: Change) -> Carrier:
    match change:
        case changes.ClaimName():
            return carry.claim.claim_name
        case changes.ExtendClaim():
            return carry.claim.extend_claim
        case changes.ReleaseClaim():
            return carry.claim.release_claim
        case changes.TakeSnapshot():
            return carry.snapshot.take_snapshot
        case changes.StartConf():
            return carry.start.start_conf
        case changes.StartRun():
            return carry.start.start_run
        case changes.StopRun():
            return carry.stop.stop_run
        case changes.StopConf():
            return carry.stop.stop_conf
        case changes.ClearAway():
            return carry.stop.clear_away
        case changes.CloseSession():
            return carry.stop.close_session
        case changes.InitFps():
            return carry.fps.init_fps
        case changes.DestroyFps():
            return carry.fps.destroy_fps
        case changes.ForgetUnit():
            return carry.fps.forget_unit
        case changes.SetValue():
            return carry.values.set_value
        case changes.FillStream():
            return carry.streams.fill_stream
        case changes.DeleteStream():
            return carry.streams.delete_stream
        case changes.RecordLedger():
            return carry.streams.record_ledger
        case changes.Link():
            return carry.links.link
        case changes.Unlink():
            return carry.links.unlink
        case (
            changes.RecordSettings()
            | changes.RecordUnit()
            | changes.WidenLimits()
            | changes.RecordToStart()
            | changes.RecordEnd()
        ):
            return _only_bookkeeping
    raise NotImplementedError(f"{type(change).__name__} has no carrier")


def _only_bookkeeping(work: Work, batch: Sequence[Change]) -> Iterator[Result]:
    yield from map(Result, batch)


def make_changes(site: Site, report: Report, admitted: Admitted, urgent: bool) -> None:
    """Make the changes or, in a dry run, only report them. Raises what went wrong, if anything did."""
    for ref in admitted.left_off:
        report.warn(switches.explanation(ref, "not written"))
    batches = [list(batch) for _, batch in groupby(admitted.changes, key=type)]
    if not batches:
        return
    if report.dry_run:
        carry.precaution.foretell(site, report, batches)
        return
    work = Work(site, report, admitted.units, urgent)
    try:
        while batches:
            _carry_batch(work, batches.pop(0))
    finally:
        for batch in batches:
            _report_undone(report, batch, None)
        report.tell()


def _carry_batch(work: Work, batch: list[Change]) -> None:
    report = work.report
    results: list[Result] = []
    crash = None
    try:
        with ExitStack() as stack:
            if disturbance := Disturbance.of(batch):
                held_open = carry.precaution.loops_held_open(work.site, report, disturbance)
                work.has_started = stack.enter_context(held_open)
            work.record(partial(reduce, bookkeeping.before, batch))
            for result in carrier_of(batch[0])(work, batch):
                results.append(result)
                _report_result(report, result)
    except (Exception, KeyboardInterrupt) as error:
        crash = error
    answered = {id(result.change) for result in results}
    _report_undone(report, [change for change in batch if id(change) not in answered], crash)
    report.tell()
    _record_results(work, results)
    if crash:
        raise crash
    _raise_errors(results)


def _report_result(report: Report, result: Result) -> None:
    action = result.action or result.change.action()
    if action and result.outcome is Outcome.DONE:
        report.add(action, result.change.new if isinstance(result.change, changes.SetValue) else None)
    elif action:
        report.add_failure(Failure(action, result.outcome, why_of(result.error)))


def _report_undone(report: Report, undone: list[Change], crash: BaseException | None) -> None:
    """These were in hand when `crash` ended their carrier or, without one, were never tried."""
    for action in actions_of(undone):
        report.add_failure(Failure.from_error(action, crash) if crash else Failure.skipped(action))


def _record_results(work: Work, results: list[Result]) -> None:
    done = [result.change for result in results if result.outcome is Outcome.DONE]
    work.record(partial(reduce, bookkeeping.after, done))


def _raise_errors(results: list[Result]) -> None:
    """One error is raised as it is, and several as one. Ctrl-C, which comes last, is raised as it is."""
    errors = list(dict.fromkeys(result.error for result in results if result.error and result.stops_the_rest))
    if errors and (len(errors) == 1 or isinstance(errors[-1], KeyboardInterrupt)):
        raise errors[-1]
    if errors:
        raise MilkPipesError("\n".join(map(str, errors))) from errors[0]

"""Goals and observed states written by hand, for the tables that test deciding. No machine is involved."""

from dataclasses import replace
from pathlib import Path

from milk_config.model import StreamSpec
from milk_pipes.engine.header import Header
from milk_pipes.engine.ledger import Ledger
from milk_pipes.engine.params import FpsState, Param
from milk_pipes.operate.model.applied import Applied, Claim, Settings
from milk_pipes.operate.model.goal import Goal, StreamGoal
from milk_pipes.operate.model.live import Live, LiveStream, LiveUnit, Streams, Worker
from milk_pipes.operate.model.units import ParamRef, Program, ProgramKind, Signature, UnitSpec
from milk_pipes.system.processes import Process

ROOTDIR = Path("/night/demo-rootdir")
SIGNATURE = Signature(
    params={
        "source": Param("STREAMNAME", role="trigger"),
        "result": Param("STREAMNAME", role="output"),
        "gain": Param("FLOAT32", live=True),
        "size": Param("INT64"),
        "loopON": Param("ONOFF", live=True),
        "out.level": Param("FLOAT64", live=True),
    },
    defaults={"source": "", "result": "", "gain": 1.0, "size": 1, "loopON": False, "out.level": 0.0},
)
REBUILT = Signature({**SIGNATURE.params, "leak": Param("FLOAT64")}, {**SIGNATURE.defaults, "leak": 0.0})
PROGRAM = Program("exec", ("scripts/gain.py",))
ALIVE = Worker(announced=Process(100, 1))
DEAD = Worker(launched=Process(100, 1), exit_status=137)
STOPPED = Worker()
FILE = LiveStream(Header("2.00", (4, 3), "float32"), ours=True)
FOREIGN_FILE = FILE._replace(ours=False)


def unit(name, source, result, **values):
    values = {"source": source, "result": result, **values}
    return UnitSpec(f"demo_{name}", ProgramKind.PYTHON, PROGRAM, SIGNATURE, values, switches=("loopON",))


def stream(name, source=None, digest="first"):
    return StreamGoal(StreamSpec(name, source), digest, ((4, 3), "float32"))


A = unit("a", "input", "middle", gain=0.5)
B = unit("b", "middle", "output")
CAMERA = UnitSpec("demo_camera", ProgramKind.COMMAND, Program("command", ("serve", "input")))
LINKAGES = {"sim": {"input": "simcam"}, "hardware": {"input": "camera"}, "extra": {"spare": "elsewhere"}}


def goal(units=None, streams=None, modes=(), **fields):
    """By default, the chain input -> a -> middle -> b -> output."""
    units = {"a": A, "b": B} if units is None else units
    streams = {"input": stream("input")} if streams is None else streams
    links = {local: remote for mode in modes for local, remote in LINKAGES[mode].items()}
    settings = Settings(modes, links, tuple(units), kill_tmux=True)
    return Goal("demo", 7, units, streams, settings, linkages=LINKAGES, **fields)


def goal_with(**units):
    """The chain, with these units in place of its own or added to them."""
    return goal({"a": A, "b": B, **units})


def with_values(spec, **values):
    return spec._replace(values={**spec.values, **values})


COLD = Live("demo", ROOTDIR, "embedded")


def running(reached=None):
    """What is seen once a goal has been reached, and all its units run."""
    reached = reached or goal()
    links = reached.settings.links
    applied = Applied(
        rootdir=str(ROOTDIR),
        settings=reached.settings,
        units=reached.units,
        streams={name: each.digest for name, each in reached.streams.items()},
        initialised=frozenset(name for name, spec in reached.units.items() if spec.signature),
        start_order=tuple(reached.units),
    )
    streams = Streams(
        files={name: FILE for name in reached.streams if name not in links},
        links=links,
        aside={name: FILE for name in reached.streams if name in links},
        ledger=Ledger(links=links),
    )
    units = {name: _running_unit(spec) for name, spec in reached.units.items()}
    claim = Claim("demo", 7, ROOTDIR, "embedded", applied=applied)
    return replace(COLD, claim=claim, applied=applied, units=units, streams=streams)


def _running_unit(spec):
    if not spec.signature:
        return LiveUnit(spec.fps_name, spec, run=ALIVE)
    fps = FpsState(spec.params, {**spec.defaults, **spec.values}, conf_pid=100, run_pid=100, looping=True)
    return LiveUnit(spec.fps_name, spec, fps, conf=ALIVE, run=ALIVE)


def but(live, name, **fields):
    """`live`, with one unit otherwise."""
    return replace(live, units={**live.units, name: replace(live.units[name], **fields)})


def stopped(live):
    for name in live.units:
        live = but(live, name, run=STOPPED)
    return live


def tuned(live, name, **values):
    fps = live.units[name].fps
    return but(live, name, fps=fps._replace(values={**fps.values, **values}))


def recorded(live, **fields):
    return replace(live, applied=live.applied._replace(**fields))


def with_streams(live, **fields):
    return replace(live, streams=live.streams._replace(**fields))


def refs(*dotted):
    return frozenset(map(ParamRef.parse, dotted))


def told(changes):
    """Each change as a dry run prints it; one that only updates our records, by its type in brackets."""
    return [str(change.action() or _silent(change)) for change in changes]


def _silent(change):
    words = [type(change).__name__, getattr(change, "unit", "")]
    return f"({' '.join(words).strip()})"


def table(**rows):
    """Arguments for `parametrize`, with each row's name as its id."""
    return {"argvalues": list(rows.values()), "ids": list(rows)}

"""Every key of conf.toml, declared once for validation and for the JSON Schema."""

import math

from milk_config import layout, limits
from milk_config.procinfo import PROCINFO, Field, cpus_of
from milk_config.rules import (
    Bounds,
    ByParameter,
    ListOf,
    ListOrTable,
    Named,
    Parameters,
    Table,
    Value,
    between,
    matching,
    one_of,
)
from milk_config.tree import Tree

IDENTITY_KEYS = frozenset({"long_name", "name", "loop_number"})
UNSUBSTITUTED = ("hooks", "dataloads", "includes", "kind")
EXEC_KEYS = ("exec", "fps", "switches", "limits")  # only a unit with an FPS has these
COMMAND_KEYS = ("command", "secrets", "taskset")  # and only one without, these
MAX_FPS_NAME = 63  # beyond this pyMilk's keys break
DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64")
STEP_PATTERN = r"\s*([A-Za-z_]\w*)\s*(?:\[\s*([\w-]+(?:\s*,\s*[\w-]+)*)\s*\]\s*)?"

TEXT = Value("text", str)
WORD = Value("text that is not empty", str, test=bool)
FLAG = Value("true or false", bool)
SCALAR = Value("text, a number, true or false", str, int, float, bool)
SECONDS = Value("a number of seconds above 0", int, float, test=lambda seconds: 0 < seconds < 1e6)
LIMITS = Bounds(Value("a number", int, float, test=lambda number: not math.isnan(number)))
# tmux rewrites `.` and `:`, milk hands names to a shell, and an FPS that begins with `_` has no file.
NAME = matching(
    "letters, digits, _ and -, beginning with a letter or digit", r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
)
UNIT_NAME = matching("letters, digits, _ and -", r"[A-Za-z0-9_][A-Za-z0-9_-]*")
MODE_NAME = matching("letters, digits, _ and -, but not the reserved `all`", r"(?a)(?!all$)\w[\w-]*")
# milk reads the prefixes `s.` and `l.` as modifiers.
STREAM_NAME = matching(
    "a stream name: up to 79 letters, digits and _ - + . that do not begin with s. or l.",
    r"(?a)(?![sl]\.)\w[\w.+-]{0,78}",
)
FILE_NAME = matching("a plain name, without /", r"(?!\.\.?$)[^/\n]{1,200}")
INSIDE = Value("a relative path that stays inside its folder", str, test=layout.stays_inside)
ARGV = ListOf(TEXT, "a list of a program and its arguments", range(1, 2**31))
AXES = (one_of("numpy", "milk"), "numpy: size is astropy's shape. milk: NAXIS1 becomes size[0]")
VARIABLE_NAME = matching("a variable name: letters, digits and _", r"(?a)(?!\d)\w+")
ENV = (Named(VARIABLE_NAME, SCALAR), "environment variables, merged name by name")
SECRETS = (Named(VARIABLE_NAME, WORD), "variables whose values are fetched by ID when the process starts")


def _is_cpu_list(text: str) -> bool:
    try:
        cpus_of(text)
    except ValueError:
        return False
    return True


def _is_safe_frame(value: float | str) -> bool:
    return layout.stays_inside(value) if isinstance(value, str) else math.isfinite(value)


def _is_stall(value: float | bool) -> bool:
    return value is False or SECONDS.holds(value)


CPUS = Value('a list of CPUs such as "2,4-6"', str, test=_is_cpu_list)


def _procinfo_rule(key: str, field: Field) -> Value:
    if key == "procinfo.taskset":
        return CPUS
    if field.bounds:
        low, high = field.bounds
        if field.type == "INT64":
            return between(low, high, int)
        return between(low, high, int, float)
    return FLAG if field.type == "ONOFF" else TEXT


def _procinfo_table() -> Table:
    keys = {}
    for key, field in PROCINFO.items():
        keys[key.removeprefix("procinfo.")] = (_procinfo_rule(key, field), field.about)
    return Table(keys)


PARAMETER_NAME = matching("words joined by dots, with no dot in front", r"[^.\s=]+(\.[^.\s=]+){0,19}")
PARAMETERS = Parameters(PARAMETER_NAME, SCALAR, _procinfo_table())

READY = Table(
    {
        "stream": (STREAM_NAME, "once this stream advances"),
        "port": (between(1, 65535, int), "once this TCP port is listened on"),
        "log": (WORD, "once it has printed this text"),
        "timeout": (SECONDS, "seconds to wait for that"),
    }
)

UNIT = Table(
    {
        "exec": (WORD, "the fpsexec executable, or a Python unit under scripts/"),
        "command": (ARGV, "instead of exec: a plain process with no FPS"),
        "fps": (PARAMETERS, "FPS parameters, written at deploy"),
        "extends": (WORD, "the template whose keys this inherits"),
        "count": (between(1, limits.MAX_UNITS, int), "make this many copies, numbered by {index}"),
        "enabled": (FLAG, "false leaves the unit out"),
        "autostart": (FLAG, "false starts the unit only when it is named"),
        "switches": (ListOf(WORD), "parameters that close a loop; only `set` turns them on"),
        "limits": (ByParameter(PARAMETER_NAME, LIMITS), "no command writes a value outside [low, high]"),
        "reads": (ListOf(STREAM_NAME), "the streams that it reads, in place of a guess"),
        "writes": (ListOf(STREAM_NAME), "the streams that it writes, in place of a guess"),
        "after": (ListOf(WORD), "units that are ready before this one starts"),
        "ready": (READY, "when it counts as started: one of stream, port and log"),
        "stop_timeout": (SECONDS, "seconds to end by itself when it is asked to"),
        "respawn": (FLAG, "true has the guard start it again when it dies"),
        "taskset": (CPUS, "a `command` unit's CPUs"),
        "env": ENV,
        "secrets": SECRETS,
    },
    literal=("count",),
    variables=True,
)

HOOK = Table(
    {
        "id": (WORD, "the hook's name"),
        "type": (one_of("fetch", "command"), "copy a source, or run a command"),
        "product": (FILE_NAME, "the file or folder that it makes in data/"),
        "source": (WORD, "fetch: a path, or host:path for rsync"),
        "command": (ARGV, "command: run in data/"),
        "inputs": (ListOf(WORD), "files or earlier products whose change makes the hook pending"),
        "timeout": (SECONDS, "seconds"),
        "env": ENV,
        "secrets": SECRETS,
    },
    required=("id", "type", "product"),
)

DATALOAD = Table(
    {"source": (INSIDE, "a FITS product"), "target": (WORD, "the stream to create"), "axes": AXES},
    required=("source", "target"),
)

STREAM = Table(
    {
        "name": (STREAM_NAME, "the stream's name; by default the table's"),
        "source": (INSIDE, "a FITS product to fill it from"),
        "shape": (ListOf(between(1, 2**32 - 1, int), "one to three sizes", range(1, 4)), "milk's size"),
        "dtype": (one_of(*DTYPES), "the type of its values"),
        "axes": AXES,
        "safe": (
            Value("a number, or the name of a FITS product", int, float, str, test=_is_safe_frame),
            "what `open`, the guard and teardown leave in it",
        ),
        "limits": (LIMITS, "[low, high], for each of its elements"),
    }
)

GUARD = Table(
    {
        "stall": (
            Value("a number of seconds above 0, or false", int, float, bool, test=_is_stall),
            "seconds without a trigger frame after which a loop is opened",
        ),
        "enabled": (FLAG, "false leaves the pipeline without a guard"),
    }
)

PLAN = Table(
    {
        "steps": (ListOf(matching("Task or Task[unit,unit]", STEP_PATTERN)), "run in order"),
        "on_failure": (one_of("abort", "best_effort"), "whether a failed step ends the plan"),
        "accepts": (one_of("consistent", "cold_or_consistent", "any"), "the states it may start from"),
    },
    required=("steps",),
)

TOP_LEVEL = Table(
    {
        "long_name": (FILE_NAME, "identity: the confdir is <long_name>-conf"),
        "name": (NAME, "identity: the rootdir is <name>-rootdir, and each FPS <name>_<unit>"),
        "loop_number": (between(0, 2**31 - 1, int), "identity: unique among a machine's pipelines"),
        "kind": (FILE_NAME, "generic, or a <kind>.toml on MILK_PIPES_KINDS: the lowest layer"),
        "includes": (ListOf(WORD), "TOML files of the confdir, merged below this one in order"),
        "teardown_kill_tmux": (FLAG, "true: teardown also kills the units' tmux sessions"),
        "runstart": (ListOf(WORD), "only these units start by default, in this order"),
        "env": ENV,
        "defaults": (UNIT, "keys for every unit"),
        "templates": (Named(WORD, UNIT), "keys for the units that extend them"),
        "compute_units": (Named(UNIT_NAME, UNIT), "one table for each compute unit"),
        "streams": (Named(WORD, STREAM), "streams created at deploy, or only described"),
        "guard": (GUARD, "the process that opens a loop when something goes wrong"),
        "dataloads": (ListOf(DATALOAD), "FITS files loaded into streams at deploy"),
        "hooks": (ListOf(HOOK), "actions that each make one product in data/"),
        "systemlinkage": (Named(MODE_NAME, Named(STREAM_NAME, STREAM_NAME)), "sets of local = remote links"),
        "modes": (Named(MODE_NAME, Named(UNIT_NAME, PARAMETERS)), "FPS values that go with a linkage"),
        "plans": (ListOrTable(ListOf(WORD), Named(NAME, PLAN)), "the plans allowed to run, or new plans"),
    },
    required=("long_name", "name", "loop_number"),
    literal=UNSUBSTITUTED,
    variables=True,
)


def json_schema() -> Tree:
    """The JSON Schema of conf.toml, for editors."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "milk-pipes conf.toml",
        **TOP_LEVEL.json(substituted=True),
        # A lower layer may hold the identity.
        "anyOf": [{"required": keys} for keys in (list(TOP_LEVEL.required), ["includes"], ["kind"])],
    }

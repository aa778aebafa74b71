"""Confdirs of any size."""

import json
from pathlib import Path

IDENTITY = 'long_name = "b"\nname = "b"\nloop_number = 1\nteardown_kill_tmux = true\n'


def confdir(text):
    folder = Path("b-conf")
    folder.mkdir(exist_ok=True)
    (folder / "conf.toml").write_text(IDENTITY + text)
    return folder


def parameters(unit, reference):
    """Twenty keys, of which seven are references, each written by `reference`."""
    plain = [0.25 * unit, unit, True, f"stream_{unit}"]
    values = {f"p{key}": plain[key % 4] for key in range(13)}
    targets = [f"compute_units.u{max(0, unit - 1)}.fps.p{key}" for key in range(4)]
    values |= {f"r{key}": reference(target) for key, target in enumerate(targets)}
    return values | {f"s{key}": f"aol{reference('loop_number')}_{unit}_{key}" for key in range(3)}


def units_toml(count, reference):
    lines = []
    for unit in range(count):
        lines += [f"[compute_units.u{unit}]", 'exec = "unit"', f"[compute_units.u{unit}.fps]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in parameters(unit, reference).items()]
    return "\n".join(lines) + "\n"


def delays(count):
    """Chains of three delays, each from a stream of its own."""
    text = """
[defaults]
exec = "milk-fpsexec-mem-streamdelay"
fps.naive_mode = true
fps.procinfo = { enabled = true, loopcntMax = -1, triggermode = 3, triggersname = "{.fps.in_name}" }
"""
    for unit in range(count):
        if unit % 3 == 0:
            source = f"in{unit}"
            text += f'[streams.{source}]\nshape = [16, 12]\ndtype = "float32"\n'
        else:
            source = f"out{unit - 1}"
        text += f"[compute_units.u{unit}.fps]\n"
        text += f'in_name = "{source}"\nout_name = "out{unit}"\ndelaysec = 0.001\n'
    return confdir(text)

import random
import subprocess
import sys

import numpy as np
import pytest

from milk_config.schema import DTYPES
from milk_pipes.engine import header
from milk_pipes.engine.stream import Stream

SHAPES = [(7,), (3, 5), (2, 3, 4), (1, 5), (3, 1, 2)]
CASES = {f"s{n}_{dtype}": (shape, dtype) for n, shape in enumerate(SHAPES) for dtype in DTYPES}
PYMILK = f"""
import numpy as np
from pyMilk.interfacing.shm import SHM
for name, (shape, dtype) in {CASES}.items():
    frame = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    ours = SHM(name, symcode=0, autoSqueeze=False)
    assert tuple(ours.md.size) == shape, name
    assert ours.nptype == frame.dtype, name
    assert np.array_equal(ours.get_data(), frame), name
    ours.set_data(frame + 1)
    SHM("theirs_" + name, frame, symcode=0).close()
"""
MAKE = """
import sys, numpy
from pyMilk.interfacing.shm import SHM
SHM(sys.argv[1], numpy.zeros((3, 5), "float32"), symcode=0)
"""
ECHO = """
import sys
from pyMilk.interfacing.shm import SHM
ping, pong = (SHM(name, symcode=0) for name in sys.argv[1:])
pong.set_data(ping.get_data(check=True, timeout=0.001))
pong.set_data(ping.get_data(check=True, timeout=20, checkSemAndFlush=False) * 2)
"""


def numbered(shape, dtype):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def create(machine, name, shape, dtype):
    header.create_file(machine.path(name), name, header.Header(header.VERSION, shape, dtype))
    return Stream(machine.path(name))


def test_frames_are_counted_column_major_and_wake_each_reader(embedded):
    writer = create(embedded, "s", (2, 3), "uint8")
    readers = [Stream(embedded.path("s")) for _ in range(10)]
    assert not any(reader.wait(0) for reader in readers)
    writer.write(numbered((2, 3), "uint8"))
    assert all(reader.wait(5) for reader in readers)
    assert not readers[0].wait(0)
    raw = embedded.path("s").read_bytes()
    assert (raw[:4], raw[112], raw[136], raw[264], list(raw[384:390])) == (
        b"2.00",
        2,
        1,
        1,
        [0, 3, 1, 4, 2, 5],
    )
    with pytest.raises(header.StreamError, match="semaphores"):
        writer.wait(0)
    with pytest.raises(header.StreamError, match="shape"):
        writer.write(np.zeros((3, 2), "uint8"))


def test_pymilk_and_we_read_and_write_each_others_streams(milk):
    ours = {name: create(milk, name, *layout) for name, layout in CASES.items()}
    for name, layout in CASES.items():
        ours[name].write(numbered(*layout))
    milk.run(sys.executable, "-c", PYMILK)
    for name, layout in CASES.items():
        assert ours[name].wait(0)
        assert ours[name].count == 2
        assert np.array_equal(ours[name].data, numbered(*layout) + 1)
        theirs = milk.read(f"theirs_{name}")
        assert theirs.dtype == layout[1]
        assert np.array_equal(theirs, numbered(*layout))


@pytest.mark.parametrize("maker", ["ours", "pymilk"])
def test_pymilk_and_we_wake_each_other(milk, maker):
    for name in ("ping", "pong"):
        if maker == "ours":
            create(milk, name, (3, 5), "float32")
        else:
            milk.run(sys.executable, "-c", MAKE, name)
    ping, pong = Stream(milk.path("ping")), Stream(milk.path("pong"))
    pong.subscribe()
    with subprocess.Popen([sys.executable, "-c", ECHO, "ping", "pong"]):
        assert pong.wait(20)
        ping.write(numbered((3, 5), "float32"))
        assert pong.wait(20)
    assert np.array_equal(pong.data, 2 * numbered((3, 5), "float32"))


def test_a_damaged_header_is_never_a_crash(embedded):
    create(embedded, "s", (3, 5), "float32")
    whole, dice, opened = embedded.path("s").read_bytes(), random.Random(0), 0
    for _ in range(1500):
        data = bytearray(whole[: dice.choice([len(whole), len(whole), dice.randrange(len(whole))])])
        for _ in range(dice.randrange(12) if data else 0):
            data[dice.randrange(min(len(data), header.SIZE))] = dice.choice([0, 1, 255, dice.randrange(256)])
        embedded.path("t").unlink(missing_ok=True)
        embedded.path("t").write_bytes(data)
        try:
            opened += embedded.read("t").size > 0
        except header.StreamError:
            assert not (found := header.peek(embedded.path("t"))) or found.on_gpu
    assert 0 < opened < 1500

import pytest

from milk_pipes.engine.params import Param
from milk_pipes.operate.model.flow import flow_of
from milk_pipes.operate.model.units import ProgramKind, Signature, UnitSpec
from scenes import CAMERA, PROGRAM


def c_unit(params, values):
    return UnitSpec("demo_u", ProgramKind.FPSEXEC, PROGRAM, Signature(params, {}), values)


@pytest.mark.parametrize(
    ("key", "param", "reads", "writes"),
    [
        ("in_name", Param("STREAMNAME"), ("x",), ()),
        ("out_name", Param("STRING"), (), ("x",)),
        ("DMcombout", Param("STREAMNAME"), (), ("x",)),
        ("outside", Param("STREAMNAME", role="input"), ("x",), ()),
        ("result", Param("STRING", role="output"), (), ("x",)),
        ("label", Param("STRING"), (), ()),
        ("out.label", Param("STRING"), (), ()),
    ],
)
def test_which_way_a_stream_goes(key, param, reads, writes):
    flow = flow_of(c_unit({key: param}, {key: "x"}))
    assert (flow.reads, flow.writes, flow.named) == (reads, writes, {"x"})


@pytest.mark.parametrize(
    ("enabled", "mode", "name", "trigger"),
    [(True, 3, "x", "x"), (True, 0, "x", ""), (True, 4, "x", ""), (False, 3, "x", ""), (True, 3, "null", "")],
)
def test_the_trigger(enabled, mode, name, trigger):
    values = {"procinfo.enabled": enabled, "procinfo.triggermode": mode, "procinfo.triggersname": name}
    assert flow_of(c_unit({}, values)).trigger == trigger


def test_a_command_names_its_arguments():
    assert flow_of(CAMERA) == ((), (), "", {"input"})

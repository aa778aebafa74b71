"""Write a milk compute unit in Python, from typed parameters and a step function."""

from milk_pipes.unit.declare import Input, Output, Parameter, Trigger
from milk_pipes.unit.script import Unit

__all__ = ["Input", "Output", "Parameter", "Trigger", "Unit"]

"""What a pipeline is: read a confdir or a rootdir into one checked configuration. Writes nothing."""

from typing import TYPE_CHECKING

from milk_config.errors import ConfigError, MilkPipesError, Problem
from milk_config.lazy import lazy_exports

if TYPE_CHECKING:
    from milk_config.model import ComputeUnit, Config
    from milk_config.origins import Origin
    from milk_config.overrides import parse_overrides
    from milk_config.resolve import confresolve
    from milk_config.schema import json_schema

__all__ = [
    "ComputeUnit",
    "Config",
    "ConfigError",
    "MilkPipesError",
    "Origin",
    "Problem",
    "confresolve",
    "json_schema",
    "parse_overrides",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "model": "ComputeUnit Config",
        "origins": "Origin",
        "overrides": "parse_overrides",
        "resolve": "confresolve",
        "schema": "json_schema",
    },
)

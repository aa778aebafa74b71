"""Names that are imported on first use, since every command and unit pays for its imports."""

from collections.abc import Callable
from importlib import import_module


def lazy_exports(package: str, names_by_module: dict[str, str]) -> Callable[[str], object]:
    """A module `__getattr__` that finds each name in the submodule that lists it."""

    def find(name: str) -> object:
        for module, names in names_by_module.items():
            if name in names.split():
                return getattr(import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def lazy_submodules(package: str, names: list[str]) -> Callable[[str], object]:
    """A module `__getattr__` that loads each of these submodules when it is first used."""

    def find(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return find

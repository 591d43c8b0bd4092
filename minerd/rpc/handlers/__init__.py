"""The methods, a file for each noun. Importing a file registers its handlers."""

from importlib import import_module
from pkgutil import iter_modules

from minerd.rpc.registry import METHODS

__all__ = ["METHODS"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

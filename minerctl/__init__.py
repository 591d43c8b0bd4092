"""The client of minerd: the `minerctl` command, and `Client` for other Python programs."""

from minerctl.errors import MinerdError

__version__ = "0.3.0"
__all__ = ["Client", "MinerdError", "__version__"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.client import Client
else:

    def __getattr__(name):
        # `Client` needs `typing`, which the command line cannot afford to import.
        if name == "Client":
            from minerctl.client import Client

            return Client
        raise AttributeError(f"module 'minerctl' has no attribute {name!r}")

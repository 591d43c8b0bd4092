"""The client of minerd: the `minerctl` command, and `Client` for other Python programs."""

from minerctl.errors import MinerdError

__version__ = "0.4.0"
__all__ = ["Client", "MinerdError", "__version__"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.client import Client
else:

    def __getattr__(name):
        # `Client` imports `typing`, which would slow down every command, so it is loaded on use.
        if name == "Client":
            from minerctl.client import Client

            return Client
        raise AttributeError(f"module 'minerctl' has no attribute {name!r}")

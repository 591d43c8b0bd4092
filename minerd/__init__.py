"""The minerd daemon. Its public interface is its command line and its socket."""

from minerctl import __version__

__all__ = ["__version__"]

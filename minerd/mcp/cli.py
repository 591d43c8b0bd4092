"""The `minerd mcp` command. This module works without the MCP SDK, so it can say how to get it."""

import os
import shlex
import signal
import sys
from importlib.util import find_spec

import anyio

from minerctl import MinerdError, paths
from minerctl.cli.output import print_failure
from minerd.usage import Parser

SDK = "mcp>=2.4,<3"


def parser() -> Parser:
    top = Parser(
        prog="minerd mcp",
        description="Serve claims, the queue and PR verdicts to an agent, as MCP tools on stdio.",
        epilog="Example: claude mcp add --scope user minerd -- minerd mcp",
        allow_abbrev=False,
    )
    top.add_argument("--socket", metavar="PATH", help="the daemon's socket [MINERD_SOCKET]")
    top.add_argument("--state-dir", metavar="DIR", help="the state folder [MINERD_STATE_DIR]")
    top.add_argument("--json", action="store_true", help="print a failure to start as JSON")
    return top


def main(argv: list[str]) -> int:
    try:
        flags = parser().parse_args(argv)
        _serve(paths.socket_path(flags.socket, flags.state_dir))
    except MinerdError as error:
        print_failure(error, "--json" in argv)
        return 2
    return 0


def _serve(socket_path: str) -> None:
    try:
        from minerd.mcp.server import serve
    except ImportError as error:
        raise MinerdError(
            "usage",
            f"`minerd mcp` needs the extra minerd[mcp] ({error}); install it with: "
            + shlex.join(_install_command()),
        ) from None
    # Signals end the process at once: there is nothing to clean up, and an orderly exit would wait
    # for the thread that reads stdin.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if os.isatty(0):
        print("minerd mcp is waiting for an agent's host on stdin; see --help", file=sys.stderr)
    anyio.run(serve, socket_path)


def _install_command() -> list[str]:
    """Return a command that installs the SDK by name, since no package index has `minerd[mcp]`."""
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return ["pipx", "inject", os.path.basename(sys.prefix), SDK]
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", SDK]
    return ["uv", "pip", "install", "--python", sys.executable, SDK]

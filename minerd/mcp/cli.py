"""The `minerd mcp` command. Only past this module is the SDK needed."""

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
    found = Parser(
        prog="minerd mcp",
        description="Serve claims, the queue and PR verdicts to an agent, as MCP tools on stdio.",
        epilog="Example: claude mcp add --scope user minerd -- minerd mcp",
        allow_abbrev=False,
    )
    found.add_argument("--socket", metavar="PATH", help="the daemon's socket [MINERD_SOCKET]")
    found.add_argument("--state-dir", metavar="DIR", help="the state folder [MINERD_STATE_DIR]")
    found.add_argument("--json", action="store_true", help="print a failure to start as JSON")
    return found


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
    # There is nothing to tidy, and an orderly end would wait for the thread that reads stdin.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if os.isatty(0):
        print("minerd mcp is waiting for an agent's host on stdin; see --help", file=sys.stderr)
    anyio.run(serve, socket_path)


def _install_command() -> list[str]:
    """It names the SDK, since `minerd[mcp]` would be sought in an index that does not have it."""
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return ["pipx", "inject", os.path.basename(sys.prefix), SDK]
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", SDK]
    return ["uv", "pip", "install", "--python", sys.executable, SDK]

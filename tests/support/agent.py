"""An agent's host: the SDK's own client, with `minerd mcp` as its child."""

import json
import socket
import threading
from contextlib import asynccontextmanager, suppress

import anyio
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.shared.message import SessionMessage

from tests.support.waiting import TIMEOUT


class Agent:
    def __init__(self, client, wire):
        self.client = client
        self._wire = wire

    async def use(self, tool, /, **arguments):
        """The client checks the result against the tool's output schema."""
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def refused(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result
        return result.content[0].text

    async def finish(self, held, result, **more):
        return await self.use("finish", ref=held["ref"], token=held["token"], result=result, **more)

    async def cancel_last_call(self):
        """Cancel the latest call, as a host does that gives up while the answer is on its way."""
        params = {"requestId": self._wire.last_call}
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
        await self._wire.send(SessionMessage(types.JSONRPCNotification(**notice)))


class _RecordingStream(anyio.abc.ObjectSendStream):
    def __init__(self, stream):
        self._stream = stream
        self.last_call = None

    async def send(self, item):
        if getattr(item.message, "method", None) == "tools/call":
            self.last_call = item.message.id
        await self._stream.send(item)

    async def aclose(self):
        await self._stream.aclose()


@asynccontextmanager
async def agent_of(daemon, mode="auto", socket_path=None):
    """Start `minerd mcp`. As Codex does, pass it none of minerd's environment variables."""
    flags = ["--socket", socket_path] if socket_path else ["--state-dir", daemon.state]
    env = {name: value for name, value in daemon.env.items() if not name.startswith("MINERD_")}
    server = StdioServerParameters(command="minerd", args=["mcp", *map(str, flags)], env=env)
    errors = daemon.root / "mcp.log"
    with errors.open("a") as log:
        async with stdio_client(server, log) as (read, write):
            wire = _RecordingStream(write)

            @asynccontextmanager
            async def transport():
                yield read, wire

            async with Client(transport(), mode=mode, read_timeout_seconds=TIMEOUT) as client:
                yield Agent(client, wire)
    assert errors.read_text() == ""


class Relay:
    """Stands between the server and the daemon, and can lose the daemon's reply to a method."""

    def __init__(self, daemon):
        self.path = daemon.root / "relay.sock"
        self.loses = None
        self.hangs_up = False
        self._daemon = daemon
        self._listener = socket.create_server(str(self.path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._pass_on, args=[client], daemon=True).start()

    def _pass_on(self, client):
        with suppress(OSError, ValueError), client, client.makefile("rb") as requests:
            line = requests.readline().strip()
            method = json.loads(line)["method"]
            reply = self._daemon.raw().say(line)
            if method != self.loses:
                client.sendall(json.dumps(reply).encode() + b"\n")
            elif not self.hangs_up:
                requests.read()

"""One invocation of a command: what was typed, and the connection to the daemon."""

from minerctl.cli import output
from minerctl.cli.args import Arguments
from minerctl.cli.commands import Command
from minerctl.wire import Connection, Json


class Call:
    def __init__(
        self, command: Command, arguments: Arguments, params: Json, daemon: Connection
    ) -> None:
        self.command = command
        self.arguments = arguments
        self.params = params
        self.daemon = daemon
        self.as_json = "json" in arguments.flags

    def send(self) -> Json:
        return self.daemon.call(self.command.method, self.params)

    def print(self, result: Json) -> None:
        if self.as_json:
            print(output.json_line(result))
        else:
            from minerctl.cli.views import show

            show(self.command.name, result, self.params)

"""Prints the request that each `minerctl` command line sends. The lines come as JSON on stdin."""

import json
import os
import re
import shlex
import socket
import sys
import threading
from pathlib import Path

from minerctl.cli import main


def first_requests(lines, folder):
    """The request that each command line sends to a socket that refuses it."""
    heard, asked, path = [], [], str(folder / "refusing.sock")

    def refuse(listener):
        error = {"code": 1000, "message": "refused: no", "data": {"kind": "refused"}}
        while True:
            with listener.accept()[0] as client, client.makefile("rb") as file:
                while (request := json.loads(file.readline()))["method"] == "ping" != asked[0]:
                    client.sendall(b'{"result": {"version": "0.1.0"}, "id": 1}\n')
                heard.append(request)
                client.sendall(json.dumps({"error": error, "id": 1}).encode() + b"\n")

    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    threading.Thread(target=refuse, args=(listener,), daemon=True).start()
    (folder / "list").write_text("acme/widgets#1 5\n")
    sent = {}
    for line in lines:
        heard.clear()
        asked[:] = line.split()
        if not (child := os.fork()):
            try:
                os.dup2(2, 1)
                sys.argv = ["minerctl", "--socket", path, *shlex.split(line)]
                main()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        sent[line] = heard and [heard[0]["method"], _without_this_machine(heard[0]["params"])]
    return sent


def _without_this_machine(params):
    local = ("pid", "supervisorPid", "pidNamespace", "dir")
    if re.search(r"\d", params.get("owner", "")):  # `run` names itself by its host and pid.
        local += ("owner",)
    return {name: type(v).__name__ if name in local else v for name, v in params.items()}


if __name__ == "__main__":
    print(json.dumps(first_requests(json.load(sys.stdin), Path.cwd())))

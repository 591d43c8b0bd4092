"""The stand-in, on loopback."""

import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.github.stand_in import StandIn


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            code, headers, body, _ = self.server.stand_in.answer(self.path, self.headers, content)
        except Exception:
            traceback.print_exc()
            raise
        self.send_response_only(code)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """It answers at once. Only a simulation waits for as long as GitHub would take."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.stand_in = StandIn(f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self.stand_in

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A daemon that is killed hangs up in mid-request."""

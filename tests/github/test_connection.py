"""Certificates and proxies: a failure names its cause, and the setting to change."""

import importlib.util
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from minerd.github.client import GitHub
from minerd.github.slots import Priority
from minerd.host.clock import Clock
from tests.support.daemon import REPO, refused
from tests.support.github import Server, check


@pytest.fixture
def certificate(root):
    path = root / "certificate.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout"]
    names = ["-subj", "/CN=stand-in", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", *key, root / "key.pem", *names, "-out", path]
    try:
        subprocess.run(command, check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("openssl is not installed")
    return path


def test_an_untrusted_certificate_is_named_everywhere_and_its_remedy_works(unstarted, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with Server(tls) as github:
        github.add(1, checks=[check("test")])
        daemon = unstarted.start(MINERD_GITHUB_API_URL=github.url, GH_TOKEN="test-token")
        error = daemon.fails("poll", f"{REPO}#1", "--wait=10m")
        for text in (
            error,
            daemon.call("status")["notices"][0],
            daemon.fails("doctor"),
            daemon.log,
        ):
            assert "is not trusted (self" in text
            assert "SSL_CERT_FILE" in text
        daemon.stop()
        assert (
            daemon.start(SSL_CERT_FILE=certificate).on("poll", 1)["payload"]["outcome"] == "ready"
        )


class _Demanding(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


@pytest.fixture
def proxies():
    """A proxy that wants a password, and a port on which nothing listens."""
    with HTTPServer(("127.0.0.1", 0), _Demanding) as server, socket.socket() as deaf:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        deaf.bind(("127.0.0.1", 0))
        yield {"demanding": server.server_port, "deaf": deaf.getsockname()[1]}
        server.shutdown()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        (
            "HTTPS_PROXY",
            "http://me:secret@127.0.0.1:{demanding}",
            "proxy refused.*407.*HTTPS_PROXY",
        ),
        ("https_proxy", "http://127.0.0.1:{deaf}", "check the proxy in https_proxy"),
        ("HTTPS_PROXY", "ftp://me:secret@127.0.0.1:{deaf}", "HTTPS_PROXY cannot be understood"),
        ("ALL_PROXY", "socks5://127.0.0.1:{deaf}", r"ALL_PROXY names a SOCKS.*httpx2\[socks\]"),
        ("SSL_CERT_FILE", "/no/such/file", "No such file.*correct SSL_CERT_FILE"),
    ],
)
async def test_a_bad_setting_is_named(monkeypatch, proxies, variable, value, words):
    if "socks" in value and importlib.util.find_spec("socksio"):
        words = "check the proxy in ALL_PROXY"
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv(variable, value.format(**proxies))
    github = GitHub("https://github.invalid", Clock())  # Only the proxy is ever told this name.
    with refused("github_unreachable", words) as refusal:
        await github.session(Priority.PERSON).get("https://github.invalid/user")
    assert "secret" not in str(refusal.value)
    await github.aclose()

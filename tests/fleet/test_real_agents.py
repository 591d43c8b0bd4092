"""The long run with the real programs. `MINERD_TEST_AGENTS` names the folder that holds them."""

import os
import subprocess
import sys

import pytest

from minerd.fleet.adapter import programs
from tests.bench.agents import WAYS
from tests.support.daemon import CHECKOUT

FOLDER = os.environ.get("MINERD_TEST_AGENTS")
ONLY_LOOPBACK = (
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec unshare --map-user=1000 --map-group=1000 "$@"',
)


@pytest.mark.skipif(not FOLDER, reason="MINERD_TEST_AGENTS is not set")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("program", programs())
@pytest.mark.parametrize("way", WAYS)
def test_a_real_agent_takes_an_issue_from_a_label_to_a_merge(program, way):
    run = (sys.executable, "-m", "tests.bench.agents", program, way, os.path.abspath(FOLDER))
    # Codex's sandbox may write anywhere in /tmp, which would prove nothing about it.
    environment = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "TMPDIR": "/var/tmp"}
    subprocess.run([*ONLY_LOOPBACK, "sh", *run], cwd=CHECKOUT, env=environment, check=True)

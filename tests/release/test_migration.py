"""A release's stores reach today's format whole, wherever the migration is killed."""

import shutil
import signal
from itertools import count

import pytest

from minerd.settings import STORE_NAMES
from tests.release import pinned
from tests.release.test_stores import LATE_EVENTS

SHARES = 20
"""Each case kills at every twentieth statement, so that the cases together cover them all."""


def layout(daemon):
    """The definitions of our own tables, indexes and triggers, in each file."""
    query = "SELECT name, sql FROM sqlite_master WHERE name GLOB 'minerd_*'"
    return {store: dict(daemon.sql(store, query)) for store in STORE_NAMES}


def layout_of_new_files(daemon):
    assert daemon.start().stop() == 0
    new = layout(daemon)
    shutil.rmtree(daemon.state)
    return new


@pytest.mark.parametrize("release", pinned.RELEASES)
def test_migrated_files_are_laid_out_as_new_ones(unstarted, github, release):
    new = layout_of_new_files(unstarted)
    pinned.copy_files("stores", unstarted.state, github.url, release)
    assert layout(unstarted.start()) == new


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("release", pinned.RELEASES)
def test_a_kill_at_each_statement_of_the_first_start_loses_nothing(
    unstarted, github, release, share, request
):
    """With `--kills 100` it tries every statement, and otherwise a fifth of them."""
    if (pinned.RELEASES.index(release) + share) % 5 and request.config.getoption("kills") < 100:
        pytest.skip("only with --kills 100")
    daemon, new = unstarted, layout_of_new_files(unstarted)
    github.rules[""] = (503, {}, {})
    options = pinned.at_time_of_writing(release, github)
    for statement in count(share, SHARES):
        contents = pinned.copy_files("stores", daemon.state, github.url, release)
        pinned.revive_holders(daemon.state)
        if daemon.launch(**options, KILL_AT=statement).process.stdout.readline():
            break  # It came to listen before it came to this statement.
        assert daemon.process.wait() == -signal.SIGKILL, daemon.log

        daemon.start(**options, KILL_AT="")
        pinned.assert_whole(daemon, contents)
        later = daemon.events(after=contents["events"][-1]["id"])
        assert sorted(event["type"] for event in later) == LATE_EVENTS
        assert layout(daemon) == new
        daemon.clean_up()
        shutil.rmtree(daemon.state)
    assert statement > share, "the daemon was never killed"

"""Deliberate breaks of the lease core, each of which the tests must catch.

`python -m tests.bench.breaks [WORD]` applies them one at a time to a copy of the checkout. With a
word, it applies only those whose description has it.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.daemon import CHECKOUT


class Break(NamedTuple):
    description: str
    old: str
    new: str
    tests: str = "leasing/test_leases.py leasing/test_queue.py leasing/test_model.py"


_WAITING = "leasing/test_waiting.py leasing/test_leases.py leasing/test_model.py"
_SCALING = "leasing/test_scaling.py"
BREAKS = {
    "leasing/coordinator.py": [
        Break("both files commit at once", "async with self.lock:", "if True:"),
        Break("reads skip due mirrors", "before_read=self.flush_mirrors,", ""),
        Break(
            "waiters of a failed commit are told that they won",
            "answer_served(error)",
            "answer_served()",
        ),
        Break(
            "waiters miss the other file's change",
            "always=cursor != file.cursor or ",
            "always=",
            _WAITING,
        ),
        Break(
            "waiters miss another program's write", " or tx.follows_external_write", "", _WAITING
        ),
        Break("waiters wait for the delayed catch-up", "if other.waiters:", "if False:"),
        Break("claims do not expire", "claims.expire(tx, leases.overdue(tx))", "pass"),
        Break(
            "a clock jump ends claims", "if tx.clock_jump:", "if False:", "sqlite/test_faults.py"
        ),
    ],
    "leasing/wait_list.py": [
        Break(
            "the newest waiter goes first",
            "list(self._waiters))",
            "list(self._waiters)[::-1])",
            _WAITING,
        ),
        Break("like waiters are all tried", "refused.add(key)", "pass", _SCALING),
        Break("a claimant waits behind a stranger", "if request.owner in claimants:", "if False:"),
        Break(
            "an ownerless waiter is taken for an owner", "(wanted, request.owner is None)", "wanted"
        ),
    ],
    "leasing/picking.py": [
        Break(
            "a take ignores claims",
            "elif claim_marks.claimant_of(self._claim_ledger, item):",
            "elif False:",
        ),
        Break(
            "a take ignores running commands",
            "elif queue_items.is_worked_on(tx, item.key):",
            "elif False:",
        ),
        Break("the first repository always wins", "item.pending_id == group.first_id and ", ""),
        Break("new marks are overlooked", "if self._tx.total_changes != changes:", "if False:"),
        Break("due mirrors do not count for the cap", "token > mirrored:", "False:"),
        Break(
            "a claimant at the cap loses its item",
            "claim_marks.refresh_issues(self._tx, self._claim_ledger, issues)",
            "pass",
        ),
        Break(
            "two supervised commands share an issue",
            "(request.supervised and claimant.bound)",
            "False",
        ),
        Break(
            "the global cap is off by one",
            "cap - pending.running_total(self._tx)",
            "cap + 1 - pending.running_total(self._tx)",
        ),
    ],
    "leasing/queue.py": [
        Break(
            "an adopted claim outlives its item",
            "if any(item.claimed for item in outcome.items):",
            "if False:",
        ),
        Break(
            "a dead claimant still blocks a take",
            "and await self._claim_expiry.try_now()",
            "and False",
        ),
    ],
    "leasing/claim_marks.py": [
        Break("marks outlive their claims", "refresh_issues(tx, claim_ledger, ended.rows)", "pass"),
        Break(
            "marks survive a gap in the log",
            "while items := pending.marked_claimed(tx, after, BATCH):",
            "while items := []:",
        ),
    ],
    "stores/claims/claims.py": [
        Break(
            "a released mirror frees the issue",
            "item = item_lease(issue) if old is not None else None",
            "item = None",
        ),
        Break(
            "a second claim is no mirror",
            "lease = item.as_mirror()\n        if not _counts_as_holder(lease,",
            "if not _counts_as_holder(item.as_mirror(),",
        ),
    ],
    "stores/claims/mirrors.py": [
        Break("a restart brings back a released mirror", "mirrored = highest or 0", "mirrored = 0"),
        Break("orphaned mirrors stay", "        _end_orphans(tx, changes.leases)\n", ""),
        Break("mirrors miss renewals", "_copy_terms(tx, item.lease)", "pass"),
        Break("a brief lease keeps its mirror", "claims.end(tx, claim, item.ending)", "pass"),
    ],
    "stores/queue/transitions.py": [
        Break(
            "anybody may finish an item",
            "if not leases.is_holder(lease, credentials):",
            "if False:",
        ),
        Break(
            "a dead process's token works",
            "if lease is not None and lease.has_ended(tx.now):",
            "if False:",
        ),
    ],
    "stores/queue/pending.py": [
        Break("pauses are ignored", " AND NOT {_PAUSED}", ""),
        Break("the repository cap is off by one", "{_RUNNING} < :cap", "{_RUNNING} <= :cap"),
    ],
    "stores/events/events.py": [
        Break("the relay repeats events", " if message.uid not in known", "", "ledger"),
    ],
    "sqlite/writer.py": [
        Break(
            "commits are not synced",
            "synchronous = FULL",
            "synchronous = OFF",
            "sqlite/test_stores.py",
        ),
        Break("a dry run is committed", "if dry_run or isinstance(", "if isinstance("),
        Break("a locked file stalls the other", 'tx.execute("PRAGMA busy_timeout = 0")', "pass"),
    ],
}


def tests_pass(copy, names):
    command = [sys.executable, "-B", "-m", "pytest", "-x", "-n0", "-m", "", "--timeout=60"]
    command += [f"tests/{name}" for name in names]
    code = subprocess.run(command, cwd=copy, capture_output=True).returncode
    assert code in (0, 1), f"pytest could not run, and exited {code}"
    return code == 0


def is_caught(copy, path, change):
    file = copy / "minerd" / path
    source = file.read_text()
    file.write_text(source.replace(change.old, change.new, 1))
    passed = tests_pass(copy, change.tests.split())
    file.write_text(source)
    return not passed


def main(word=""):
    chosen = [(path, b) for path, breaks in BREAKS.items() for b in breaks if word in b.description]
    for path, change in chosen:
        source = (CHECKOUT / "minerd" / path).read_text()
        assert change.old in source, f"{path} no longer has {change.old!r}"
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "checkout"
        shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        every_test = {name for _, change in chosen for name in change.tests.split()}
        assert tests_pass(copy, sorted(every_test)), "the tests fail with nothing broken"
        for path, change in chosen:
            caught = is_caught(copy, path, change)
            missed += not caught
            print("caught" if caught else "MISSED", change.description, flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Properties that must hold for any brief and any log excerpt. The fuzzers check them."""

import io
import itertools
import re
import unicodedata

from minerd.brief.excerpt import digest
from minerd.brief.material import FailedCheck, FollowUp, Material, PullRequest
from minerd.brief.render import MIN_BYTES, render
from minerd.github.best_effort import Gap
from minerd.github.comments import Comment, Issue, Review, Thread
from minerd.github.failures import Annotation, Report
from minerd.github.models import User
from minerd.overview.story import Attempt
from minerd.stores.events.facts import Facts, Failure, Feedback
from minerd.stores.events.prs import Outcome
from minerd.stores.queue.followed import Cause, CauseKind, Round
from minerd.stores.queue.queue_items import Key

THEIRS, STRANGERS = "Ж", "Щ"
"""`THEIRS` marks every text from outside, and `STRANGERS` every text that must be left out."""
_SPAN = re.compile(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)")


def parts(text):
    """Split Markdown as CommonMark would, into our own words and each fenced text with
    its source.
    """
    own, quotations, fence = [], [], None
    for line in text.splitlines():
        if fence is None and (opened := re.fullmatch(r" {0,3}(`{3,}|~{3,})[^`]*", line)):
            fence = opened[1]
            quotations.append((own[-1], []))
        elif fence is None:
            own.append(line)
        elif re.fullmatch(rf" {{0,3}}{fence}{fence[0]}*\s*", line):
            fence = None
        else:
            quotations[-1][1].append(line)
    assert fence is None, "a fence was left open"
    bare = "\n".join(_SPAN.sub("", line) for line in own)
    return bare, [(source, "\n".join(lines)) for source, lines in quotations]


def _check_harmless(text):
    hidden = {char for char in set(text) if unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp")}
    assert hidden <= set("\n\t\u200c\u200d")


def material_of(texts, count=2):
    """Build material in which every text from outside is made from `texts` and a marker letter."""
    theirs = (f"{text}{THEIRS}{text}" for text in itertools.cycle(texts or [""])).__next__

    ids = itertools.count(1)

    def written(kind=Comment, **more):
        yield kind(User(login=theirs()), "OWNER", theirs(), theirs(), id=next(ids), **more)
        yield kind(User(login="github-actions[bot]", type="Bot"), "NONE", theirs(), **more)
        yield kind(None, "OWNER", STRANGERS, id=1, **more)
        yield kind(User(login=f"{STRANGERS}[bot]", type="Bot"), "NONE", STRANGERS, id=1, **more)
        for association in ("NONE", "CONTRIBUTOR", None):
            yield kind(User(login=STRANGERS), association, STRANGERS + theirs(), id=1, **more)

    def failed():
        failure = Failure(theirs(), theirs(), theirs(), True, False, 1)
        notes = [Annotation(theirs(), 1, theirs(), theirs(), theirs()) for _ in range(count)]
        log = digest(f"{theirs()}\n##[error]{theirs()}".encode())
        return FailedCheck(Report(failure, None, theirs(), True, notes), log)

    material = Material(Key("acme/widgets", "https://github.example", "issue:1"))
    comments, checks = material.comments, [failed() for _ in range(count)]
    comments.issue = Issue(User(login=theirs()), body=theirs(), title=theirs(), html_url=theirs())
    for _ in range(count):
        comments.issue_comments += written()
        comments.pull_comments += written()
        for state in ("CHANGES_REQUESTED", "COMMENTED"):
            comments.reviews += written(Review, state=state)
        comments.threads.append(Thread(theirs(), 9, 3, True, list(written())))
        comments.threads.append(Thread(STRANGERS, 1, None, False, list(written())[2:]))
        material.attempts.append(Attempt(1, theirs(), "", theirs(), "", 1, theirs(), theirs()))
        material.gaps.append(Gap("the reviews", theirs()))
    unknown = dict.fromkeys(("branch", "reason", "waiting_on", "can_merge", "pending_since"))
    facts = Facts(
        head=theirs(),
        outcome=Outcome.NEEDS_WORK,
        failures=[check.report.failure for check in checks],
        change_requests=[Feedback("1", theirs(), None, False)],
        threads=None,
        **dict.fromkeys(("running", "conflict", "behind", "only_behind", "draft"), True),
        **unknown,
    )
    material.pull = PullRequest(
        2, "open", theirs(), theirs(), theirs(), theirs(), facts, theirs(), checks
    )
    causes = [Cause(kind, "1", theirs()) for kind in CauseKind for _ in range(count)]
    material.follow_up = FollowUp(Round(2, "head", causes), 1, 3)
    return material


def check_brief(texts, max_bytes, count=2):
    """`texts` are any strings that UTF-8 can hold, and `max_bytes` any number from 0."""
    max_bytes += MIN_BYTES
    material = material_of([text.replace(STRANGERS, "") for text in texts], count)
    text = render(material, max_bytes)
    assert len(text.encode()) <= max_bytes
    assert STRANGERS not in text
    _check_harmless(text)
    own, quotations = parts(text)
    assert THEIRS not in own and "`" not in own
    assert all(re.search(r"(?:[Bb]y|of)(?: the \w+)? `", source) for source, _ in quotations)
    assert "Cut to" in own or "for room" not in own
    return text


def check_excerpt(log, room):
    """`log` is any bytes, and `room` any number from 0."""
    found = digest(log)
    text = found.excerpt(room)
    assert len(text.encode()) <= room
    _check_harmless(text)
    assert found.line_count == len(io.BytesIO(log).readlines())
    assert all(1 <= line.number <= found.line_count for line in found.lines)
    assert bool(found.lines) == bool(log)
    return text

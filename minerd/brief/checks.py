"""A brief's section on the checks that failed."""

import re
from collections.abc import Iterator

from minerd.brief.layout import Group, LogExcerpt, Member, Paragraph, Quotation
from minerd.brief.material import DETAILED_CHECKS, FailedCheck
from minerd.brief.quoting import inline
from minerd.github.failures import LOG_BYTES, Annotation

_LEVELS = {"failure": 0, "warning": 2}
"""The rank of an annotation by its level. Higher ranks are cut first."""
_RUNNER_NOTE = re.compile(r"Process completed with exit code \d+\.")
_DURATION = re.compile(r"[\d.]+ ?m?s\b|\[… .*\]")
_COMPARED_BYTES = 3000


def _named(number: int, check: FailedCheck) -> str:
    failure = check.report.failure
    need = ", optional" if failure.optional else ", required" if failure.required else ""
    return (
        f"Check {number}, {inline(failure.name, 120)}: {inline(failure.conclusion or '', 30)}{need}"
    )


def _annotation(annotation: Annotation, author: str) -> Member:
    place = inline(annotation.path) + (
        f" line {annotation.start_line}" if annotation.start_line else ""
    )
    source = f"Annotation by {author}, {inline(annotation.annotation_level or '', 20)} at {place}"
    text = "\n".join(filter(None, (annotation.title, annotation.message)))
    return Member(
        Quotation(source, text), "annotation", _LEVELS.get(annotation.annotation_level or "", 3)
    )


def _details(check: FailedCheck, same_as: int | None, max_log_bytes: int) -> Iterator[Member]:
    report, author = check.report, f"the check {inline(check.report.failure.name, 60)}"
    if report.summary.strip():
        yield Member(Quotation(f"Summary by {author}", report.summary), "summary", rank=2, weight=2)
    annotations = [
        _annotation(annotation, author)
        for annotation in report.annotations
        if not (check.log and _RUNNER_NOTE.fullmatch(annotation.message or ""))
    ]
    if annotations:
        yield Member(Group("Annotations:", annotations), "the annotations", rank=1, weight=2)
    if same_as is not None:
        yield Member(Paragraph(f"Its log shows the same failure as check {same_as}'s."), "the log")
    elif check.log and check.log.lines:
        source = f"From the log of {author}"
        if not check.log_is_whole:
            source += f", of which only {LOG_BYTES >> 20} MiB were read"
        yield Member(LogExcerpt(source, check.log, max_log_bytes), "the log", weight=4)
    elif check.log:
        yield Member(Paragraph("Its log is empty."), "the log")


def section(checks: list[FailedCheck], max_bytes: int) -> Group:
    members = []
    first_with: dict[str, int] = {}
    for number, check in enumerate(checks[:DETAILED_CHECKS], 1):
        # The jobs of a matrix often fail alike, and one long excerpt is better than many short.
        gist = _DURATION.sub("", check.log.excerpt(_COMPARED_BYTES)) if check.log else ""
        first_alike = first_with.setdefault(gist, number) if gist else number
        url = check.report.failure.url
        head = f"### {_named(number, check)}" + (f"\n\nDetails: {inline(url)}" if url else "")
        details = list(
            _details(check, first_alike if first_alike != number else None, max_bytes // 2)
        )
        weight = 1 if check.report.failure.optional else 4 if number == 1 else 2
        members.append(
            Member(
                Group(head, details, min_members=1 if number == 1 else 0),
                "failed check",
                weight=weight,
            )
        )
    if rest := list(enumerate(checks, 1))[DETAILED_CHECKS:]:
        names = [Member(Paragraph(f"- {_named(n, check)}"), "failed check") for n, check in rest]
        head = f"### {len(rest)} more failed, whose output was not fetched"
        members.append(Member(Group(head, names), f"the names of {len(rest)} more"))
    return Group("## Failed checks", members)

"""How an attempt ended. `decide` is pure, and nothing else in the fleet judges an attempt.

The supervisor gathers the evidence, and `decide` names the cause. The result, whose trouble it was
and whether the session is kept all follow from that cause, by the table in `minerd.endings`.
"""

import os
from typing import NamedTuple

from minerctl.supervision.lease import Ending, Result
from minerd.endings import EndCause, Trouble
from minerd.fleet.messages import SUMMARY_CHARACTERS, Outcome, Progress, Step, shortened

_GIVEN_BACK = {
    "failed": EndCause.FAILED,
    "timed_out": EndCause.TIMED_OUT,
    "later": EndCause.ASKED_FOR_LATER,
    "parked": EndCause.QUESTION,
}


class Evidence(NamedTuple):
    exit: Ending
    """What the monitor saw: the runner's exit code, and any stop or time limit."""
    progress: Progress
    is_agent: bool = False
    last_line: str | None = None
    """The last line of the log."""
    log_problem: str | None = None
    given_back_as: str | None = None
    """The result with which the command ended its own lease, if it did."""


def decide(evidence: Evidence) -> Outcome:
    progress, cause = evidence.progress, _cause_of(evidence)
    obstacle = progress.obstacle if progress.obstacle and progress.obstacle.cause is cause else None
    if cause is EndCause.QUESTION:
        note = progress.summary or "the agent has a question, and did not say what it is"
    else:
        problem = evidence.log_problem and f"the log is incomplete: {evidence.log_problem}"
        parts = (evidence.exit.note or progress.error, progress.denials, problem)
        note = "; ".join(filter(None, parts))
    return Outcome(
        cause,
        evidence.exit.exit_code,
        note or None,
        _summary_of(evidence, cause),
        obstacle.seconds if obstacle else None,
        obstacle.remedy if obstacle else None,
    )


def _cause_of(evidence: Evidence) -> EndCause:
    exit, progress = evidence.exit, evidence.progress
    if evidence.given_back_as in _GIVEN_BACK:
        return _GIVEN_BACK[evidence.given_back_as]
    if exit.result is Result.STOPPED:
        return EndCause.STOPPED
    if progress.is_ready and exit.result is not Result.DONE and not progress.obstacle:
        return EndCause.PUBLISH_OUTAGE  # The agent's work is good, whatever cut this short.
    if exit.result is Result.TIMED_OUT:
        if progress.step is Step.VERIFY:
            return EndCause.VERIFY
        # Codex tries a model that it cannot reach again and again, and never gives up by itself.
        return EndCause.MODEL_OUTAGE if progress.is_retrying else EndCause.TIMED_OUT
    if exit.exit_code == os.EX_TEMPFAIL and progress.step in (Step.SETUP, Step.AGENT):
        return EndCause.ASKED_FOR_LATER
    if progress.obstacle:
        return progress.obstacle.cause
    return EndCause.FAILED if exit.exit_code or progress.error else EndCause.FINISHED


def _summary_of(evidence: Evidence, cause: EndCause) -> str | None:
    """An agent's last message, or a command's last line. An error stands in where it says more."""
    progress, line = evidence.progress, evidence.last_line
    was_cut_short = evidence.exit.result in (Result.STOPPED, Result.TIMED_OUT)
    if evidence.is_agent and (was_cut_short or cause.result == Result.DONE):
        return progress.summary  # What a program prints as it is stopped is only its own log.
    if cause.trouble is Trouble.PROVIDER and progress.error:
        return progress.error
    if progress.summary or progress.error or progress.step > Step.AGENT:
        return progress.summary or progress.error
    is_ours = not line or line.startswith("[minerd: ")
    return None if is_ours else shortened(line or "", SUMMARY_CHARACTERS)

"""From an agent that has finished to its pull request: verify one commit, push it, and say so.

The daemon is told that the commit is ready before anything is written to GitHub, and each later
step first looks whether it has been done. So after a kill or an outage, the next attempt repeats
these steps and launches no agent.
"""

import json
import os
import re
import shlex
from contextlib import suppress
from dataclasses import replace

from minerctl import refs
from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet import prompt
from minerd.fleet.context import Context
from minerd.fleet.messages import Blocked, Step
from minerd.fleet.options import Publishing
from minerd.fleet.publishing import linking, wording
from minerd.fleet.publishing.github import GitHub, Pull
from minerd.fleet.publishing.pushing import Push
from minerd.fleet.workspaces.git import delete
from minerd.fleet.workspaces.mirror import Mirror
from minerd.fleet.workspaces.workspace import Workspace

_FILES_NAMED = 20
_MISSING = re.compile("not found|No such file")


class Publisher:
    def __init__(
        self, context: Context, workspace: Workspace, mirror: Mirror, options: Publishing
    ) -> None:
        self._context = context
        self._workspace = workspace
        self._mirror = mirror
        self._options = options
        self._github = GitHub.of(context)
        self._repo = context.item["repoFullName"].removesuffix(".git")
        self._ask_file = workspace.path / ".git" / "minerd-ask"
        self._memory_file = workspace.sidecar("publishing")
        self._memory: Json = {"failure": None, "untracked": []}
        """What the next agent is to be shown, and the untracked files that have failed before."""
        with suppress(OSError, ValueError):
            self._memory = json.loads(self._memory_file.read_bytes())

    def _remember(self, **facts: object) -> None:
        if (memory := self._memory | facts) != self._memory:
            self._memory = memory
            self._memory_file.write_text(json.dumps(memory))

    def begin(self) -> list[str]:
        """Prepare for the agent, and return what it must be told."""
        delete(self._ask_file)
        self._ask_file.unlink(missing_ok=True)
        os.environ["MINERD_ASK_FILE"] = str(self._ask_file)
        return [self._memory["failure"]] if self._memory["failure"] else []

    def finish(self) -> None:
        """Publish the work of the agent that has just ended."""
        context = self._context
        if not context.holds_lease():
            return
        if os.path.lexists(self._ask_file):
            raise Blocked(EndCause.QUESTION, "the agent has a question", exit_code=0)
        commit = self._verified()
        if context.holds_lease():
            context.tell(replace(context.progress, is_ready=True))
            ready = context.report(ready=commit, summary=context.progress.summary)
            self._publish(commit, ready["marker"], is_repeat=False)

    def resume(self, ready: Json) -> None:
        """Publish what an earlier attempt left ready, with whatever a person has added since."""
        context = self._context
        context.say("an earlier attempt's work is ready, so no agent is launched")
        is_unchanged = self._workspace.state().head == ready["commit"]
        commit = ready["commit"] if is_unchanged else self._verified()
        self._publish(commit, ready["marker"], is_repeat=True)

    def _unfinished(self, why: str) -> Blocked:
        self._remember(failure=prompt.unpublished(why))
        return Blocked(EndCause.UNCOMMITTED, why)

    def _verified(self) -> str:
        """Return the commit to publish, if the checkout holds just that and passes the tests."""
        context, workspace = self._context, self._workspace
        context.begin(Step.VERIFY)
        state = workspace.state()
        new_files = sorted({*state.untracked} - {*self._memory["untracked"]})
        if state.under_way:
            raise self._unfinished(f"{state.under_way} is still under way")
        if state.branch != workspace.branch:
            why = f"the checkout is not on the issue's branch, {workspace.branch}"
            raise self._unfinished(why)
        if files := (state.modified + new_files)[:_FILES_NAMED]:
            self._remember(untracked=state.untracked)
            why = f"changes were left uncommitted: {shlex.join(files)}"
            raise self._unfinished(why)
        if names := state.unpushed_submodules:
            why = f"the submodule {names[0]} is at a commit of its own, which the fleet cannot push"
            raise self._unfinished(why)
        if command := self._options.verify:
            self._remember(
                failure=prompt.unpublished(f"the verification did not finish: {command}")
            )
            context.say(f"verifying: {command}")
            with workspace.tool_changes(are_undone=True):
                code, output = context.run(["sh", "-c", command])
            if code:
                why = f"the verification failed with exit code {code}: {command}"
                self._remember(failure=prompt.unpublished(why, output))
                raise Blocked(
                    EndCause.VERIFY, context.with_hint(why) if _MISSING.search(output) else why
                )
        self._remember(failure=None)
        return state.head

    def _find_pull(self, head_repo: str, marker: str) -> Pull | None:
        """The pull request that this attempt is about, even if it has ended meanwhile."""
        if number := self._context.taken["prNumber"]:
            return self._github.pull(number)
        pulls = self._github.pulls_from(head_repo, self._workspace.remote_branch)
        ours = (p for p in pulls if p.state == "open" or wording.hidden(marker) in (p.body or ""))
        return next(ours, None)

    def _publish(self, commit: str, marker: str, is_repeat: bool) -> None:
        context, mirror, summary = self._context, self._mirror, self._context.progress.summary
        context.begin(Step.PUBLISH)
        repo, branch = (
            self._options.fork_of(self._repo) or self._repo,
            self._workspace.remote_branch,
        )
        base = mirror.base_branch
        if pull := self._find_pull(repo, marker):
            if not context.taken["prNumber"]:
                linking.link(context, pull.number)
            if pull.state != "open":
                return context.say(f"PR #{pull.number} has ended, so nothing is published")
            repo = pull.head.repo.full_name if pull.head.repo else repo
            branch, base = pull.head.ref, pull.base.ref
        if repo.lower() == self._repo.lower() and branch in (base, mirror.default_branch):
            raise Blocked(EndCause.REFUSED, f"the fleet never pushes to the base branch, {branch}")
        push = Push(self._workspace, mirror, commit, base, repo, branch)
        with push.fetched():
            if (subject := push.first_subject()) is not None:
                self._push(push)
        if pull:
            self._comment_once(pull, marker, is_repeat)
        elif subject is None:
            linking.note_no_pull(context)
        else:
            issue = refs.number_in(context.item["identifier"], "issue:")
            text = {
                "title": wording.title(subject),
                "body": wording.description(summary, marker, issue),
            }
            fields = text | {"base": base, "draft": self._options.draft}
            pull = self._github.open_pull(repo, branch, fields)
            linking.link(context, pull.number)
            context.say(f"opened PR #{pull.number}")

    def _push(self, push: Push) -> None:
        try:
            push.run(guards_workflows=self._context.options.sandbox is not None)
        except Blocked as blocked:
            if blocked.obstacle.cause is EndCause.DIVERGED:
                advice = "Bring their commits and yours together, and keep both."
                self._remember(failure=f"{prompt.unpublished(blocked.why)} {advice}")
            raise

    def _comment_once(self, pull: Pull, marker: str, is_repeat: bool) -> None:
        if is_repeat:
            texts = [pull.body or "", *self._github.comments_on(pull.number)]
            if any(wording.hidden(marker) in text for text in texts):
                return
        self._github.comment(pull.number, wording.comment(self._context.progress.summary, marker))
        self._context.say(f"commented on PR #{pull.number}")

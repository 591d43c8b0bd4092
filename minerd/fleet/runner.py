"""The runner: the process that takes an attempt through its steps.

They are the workspace, the brief, the setup, the checks, the agent, verifying and publishing. The
runner is the supervisor's child, so the time limit and a stop apply to all of them. A step that
cannot go on raises `Blocked`. With nothing to publish, the runner becomes a plain command.
"""

import os
import signal
import subprocess
from dataclasses import replace

from minerctl.cli.views.pulls import FINISHED
from minerctl.errors import MinerdError
from minerctl.supervision.child import execute
from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet import checks
from minerd.fleet.agent_run import AgentRun
from minerd.fleet.breaker import LONGEST_WAIT
from minerd.fleet.context import Context
from minerd.fleet.messages import Blocked, Channel, Step
from minerd.fleet.options import Options, WorkspaceOptions
from minerd.fleet.program import Stopped, as_file, shell_code
from minerd.fleet.sandbox import Place
from minerd.fleet.workspaces.git import GitError
from minerd.fleet.workspaces.mirror import FetchFailed, Mirror, PullBranch
from minerd.fleet.workspaces.workspace import NeedsSandbox, Workspace
from minerd.tasks.backoff import backoff


class Runner:
    def __init__(self, options: Options, taken: Json, supervisor: Channel) -> None:
        """`taken` is the daemon's reply to the take."""
        self._options = options
        self._taken = taken
        self._context = Context(options, taken, supervisor)
        self._has_started_over = False
        """Whether the workspace's last pull request has ended, so that it is on a new branch."""
        self._session: Json | None = taken["session"]
        if self._session and self._session["failed"] and not taken["prNumber"]:
            self._session = None  # A plain retry should not repeat the reasoning that failed.

    def run(self) -> int:
        """Return the exit code, unless this process becomes the command."""
        context = self._context
        try:
            try:
                return self._take_steps()
            except (GitError, OSError) as error:
                if context.progress.step is Step.AGENT:
                    raise Blocked(EndCause.FAILED, f"cannot run it: {error}") from None
                raise Blocked(EndCause.WORKSPACE, f"cannot use the workspace: {error}") from None
        except Blocked as blocked:
            context.say(blocked.why)
            context.tell(replace(context.progress, error=blocked.why, obstacle=blocked.obstacle))
            return blocked.exit_code
        except Stopped:
            return 128 + signal.SIGTERM

    def _take_steps(self) -> int:
        options, context, ready = self._options, self._context, self._taken["ready"]
        if ready:
            context.tell(replace(context.progress, is_ready=True, summary=ready["summary"]))
            if options.publishing is None:
                why = "its work awaits a fleet with --publish; or requeue it with a --note"
                raise Blocked(EndCause.REFUSED, why)
        if options.workspaces is None:
            return self._run_command([], self._fetch_brief())
        # The workspace comes first, since a missing repository would pass for a missing issue.
        workspace, mirror, notes = self._enter_workspace(options.workspaces)
        if ready and not workspace.contains(ready["commit"]):
            if not self._may_start_afresh():
                return 0
            ready = None
        # Work that an earlier attempt left ready needs no agent, and so no brief.
        brief = "" if ready else self._fetch_brief()
        if options.workspaces.setup and not workspace.is_set_up:
            notes += self._set_up(workspace, options.workspaces.setup)
        if options.has_checks:
            context.begin(Step.CHECKS)
            checks.check_delivery(context, workspace, mirror)
        context.report(prepared=True, launched=not ready)
        if options.publishing is None:
            code = self._run_command(notes, brief)
            if options.expects_pull and context.has_succeeded(code):
                from minerd.fleet.publishing.linking import look_for_pull

                look_for_pull(context, workspace)
            return code

        from minerd.fleet.publishing.delivery import Publisher

        publisher = Publisher(context, workspace, mirror, options.publishing)
        if ready:
            publisher.resume(ready)
            return 0
        code = self._run_command(notes + publisher.begin(), brief)
        if context.has_succeeded(code):
            publisher.finish()
        return code

    def _may_start_afresh(self) -> bool:
        """Decide what follows if the checkout no longer has the commit that was ready."""
        context = self._context
        context.tell(replace(context.progress, is_ready=False, summary=None))
        was_requeued = any(a["result"] == "parked" for a in context.call("show")["attempts"][-2:])
        if self._has_started_over and not was_requeued:
            context.say("its pull request has ended, so nothing is published")
            return False
        if self._taken["allowanceUsd"] == 0:  # The daemon has served it only to be published.
            raise Blocked(EndCause.WORKSPACE, "the work that awaited publishing is gone")
        return True

    def _fetch_brief(self) -> str:
        if self._options.instructions is None:
            return ""
        self._context.begin(Step.BRIEF)
        try:
            return str(self._context.call("brief", strict=True)["text"])
        except MinerdError as error:
            cause = EndCause.NO_ISSUE if error.data.get("lasting") else EndCause.NO_BRIEF
            blocked = Blocked(cause, f"no brief: {error.detail}", exit_code=os.EX_TEMPFAIL)
            if cause is EndCause.NO_ISSUE:
                wait = backoff(
                    self._taken["attempt"], first=self._options.rest, longest=LONGEST_WAIT
                )
                blocked.obstacle = blocked.obstacle._replace(seconds=wait)
            raise blocked from None

    def _enter_workspace(self, options: WorkspaceOptions) -> tuple[Workspace, Mirror, list[str]]:
        """Make the workspace ready and move into it. The notes are what its agent must know."""
        context, taken, publishing = self._context, self._taken, self._options.publishing
        item, repo = context.item, context.item["repoFullName"]
        workspace = Workspace.of(options.root, item, self._options.socket)
        base, fork = (publishing.base, publishing.fork_of(repo)) if publishing else (None, None)
        mirror = Mirror(workspace.path.parent, item, options.clone_url, base, fork)
        pull = PullBranch(taken["branch"], taken["headRepo"]) if taken["branch"] else None
        finished = sum(pr["state"] in FINISHED for pr in context.call("show")["prs"])
        workspace.lock()
        if workspace.starts_over(pull, finished):
            self._session, self._has_started_over = None, True
        try:
            notes = workspace.prepare(mirror, pull, finished, self._options.sandbox is not None)
        except NeedsSandbox as error:
            raise Blocked(EndCause.NEEDS_SANDBOX, str(error)) from None
        except FetchFailed as error:
            cause = EndCause.FETCH if mirror.was_ever_fetched else EndCause.CLONE
            raise Blocked(cause, f"cannot check out {repo}: {error}", checks.FETCH_REMEDY) from None
        os.chdir(workspace.path)
        os.environ["PWD"] = str(workspace.path)
        if self._options.sandbox:
            context.place = Place(workspace.path, mirror.objects, checks.identity(mirror.path))
        resume = context.resume_command(self._session["id"] if self._session else None)
        context.tell(
            replace(context.progress, workspace=str(workspace.path), resume_command=resume)
        )
        for note in notes:
            context.say(note)
        return workspace, mirror, notes

    def _set_up(self, workspace: Workspace, command: str) -> list[str]:
        self._context.begin(Step.SETUP)
        with workspace.setting_up(command) as notes:
            if self._options.sandbox:
                code = self._context.run(["sh", "-c", command]).exit_code
            else:  # A server that it starts for the agent lives on, and writes to the log.
                code = shell_code(subprocess.call(command, shell=True))
            if code:
                why = self._context.with_hint("the setup command failed")
                raise Blocked(EndCause.SETUP, why, exit_code=code)
        self._context.say("the setup is done")
        return notes

    def _run_command(self, notes: list[str], brief: str) -> int:
        options, context = self._options, self._context
        context.begin(Step.AGENT)
        text = options.prompt_for(notes, brief)
        if options.adapter:
            return AgentRun(context, options.adapter, text).run(self._session)
        if options.keeps_runner:
            return context.run_plain(text)
        if text:
            os.dup2(as_file(text), 0)
        return execute(options.argv)

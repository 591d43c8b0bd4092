"""A real agent's program, from a label to a merge, against a scripted model.

The programs contact their makers by default, so this refuses to run unless loopback is the only
network. `tests/fleet/test_real_agents.py` starts it in such a namespace.
"""

import json
import os
import socket
import sys
from pathlib import Path

from minerctl.cli.views.words import seconds_since
from tests.bench.systems import scratch
from tests.support import scripted_model
from tests.support.daemon import REPO, Daemon
from tests.support.fleet import fleets, install, needs, story
from tests.support.github import Server, check, review
from tests.support.origin import git, show_pull
from tests.support.publishing import Project
from tests.support.scripted_model import BAD_LOGIN, CACHED, INPUT, LIMIT, OUTPUT, RESETS_IN
from tests.support.waiting import until

KEY = "placeholder"
PATIENCE = 300
ISSUE = f"{REPO}#1"
WAYS = ("released", "sandbox", "contributor")
"""In the first the agent pushes by itself, as in release 0.3.0. The other two are sandboxed."""


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def claude(home, url, mcp_flags):
    servers = {"minerd": {"command": "minerd", "args": mcp_flags, "alwaysLoad": True}}
    _write(home / ".claude.json", json.dumps({"mcpServers": servers if mcp_flags else {}}))
    return {
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_OAUTH_TOKEN": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def codex(home, url, mcp_flags):
    settings = f"""
        model = "scripted"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        [model_providers.scripted]
        name = "scripted"
        base_url = "{url}/v1"
        env_key = "SCRIPTED_KEY"
        wire_api = "responses"
    """
    server = f"""
        [mcp_servers.minerd]
        command = "minerd"
        args = {json.dumps(mcp_flags)}
        env_vars = ["PYTHONPATH"]
        required = true
        default_tools_approval_mode = "approve"
    """
    _write(home / ".codex/config.toml", settings + (server if mcp_flags else ""))
    return {"SCRIPTED_KEY": KEY}


def gemini(home, url, mcp_flags):
    settings = {
        "model": {"name": "gemini-2.5-pro"},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "mcpServers": {"minerd": {"command": "minerd", "args": mcp_flags}} if mcp_flags else {},
    }
    _write(home / ".gemini/settings.json", json.dumps(settings))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}


PROGRAMS = {
    "claude": (claude, scripted_model.Anthropic()),
    "codex": (codex, scripted_model.OpenAI()),
    "gemini": (gemini, scripted_model.Google()),
}
FLAGS = {
    "claude": ("--permission-mode", "--model sonnet hello", "--settings ci.json", "--debug"),
    "codex": ("--sandbox", "--output-schema ci.json", "--skip-git-repo-check -s read-only"),
    "gemini": ("--approval-mode", "-p hello", "--include-directories docs --yolo"),
}
"""For each program, a flag that has only certain values, and then flags that it accepts."""


class Night:
    def __init__(self, program, way, folder, daemon, github):
        configure, self.api = PROGRAMS[program]
        self.program, self.way, self.daemon, self.github = program, way, daemon, github
        self.is_sandboxed = self.publishes = way != "released"
        self.model = scripted_model.ScriptedModel(self.api)
        self.project = Project(daemon, github)
        self.project.server.is_private = True
        self.issue, self.issues = self.project.issue, self.project.issues
        self.issue.body += " See @README."
        self.pushed_to = self.project.origin.path
        self.attempts, self.work = [], None
        (daemon.root / "bin" / program).symlink_to(folder / program)
        install(daemon, "gh", 'echo "gh $*"')
        home, mcp_flags = daemon.root / "home", ["mcp", "--state-dir", str(daemon.state)]
        if self.is_sandboxed:
            home, mcp_flags = home / ".local/share/minerd/home", None
        daemon.env |= configure(home, self.model.url, mcp_flags)

    def start(self, *flags):
        model = {"claude": "sonnet", "codex": "scripted", "gemini": "gemini-2.5-pro"}[self.program]
        if self.is_sandboxed:
            flags += ("--sandbox", "--pass-env=SCRIPTED_KEY", "--verify=grep -q tax total.txt")
        flags += ("--fork=me",) * (self.way == "contributor") + ("--publish",) * self.publishes
        agent = ("--agent", self.program, "--rest=1h")
        self.work = self.project.start(None, *agent, *flags, "--", "--model", model)

    def commit(self, message):
        push = "" if self.publishes else " && git push"
        return self.api.shell(f'git add . && git commit -qm "$(echo {message})"{push}')

    def pushed(self):
        return git(self.pushed_to, "show", "issue-1:total.txt")

    def attempt(self, cause, *steps, result):
        """Script the model, have `cause` start an attempt, and return that once it is reported."""
        self.model.follow(*steps)
        before = self.work.output.count(f"{ISSUE} after")
        cause()
        until(lambda: self.work.output.count(f"{ISSUE} after") > before, PATIENCE)
        self.attempts = story(self.daemon, 1)["attempts"]
        assert self.attempts[-1]["result"] == result, self.attempts[-1]
        if isinstance(steps[-1], str):
            tokens = [
                self.attempts[-1]["usage"][f"{k}Tokens"] for k in ("input", "cached", "output")
            ]
            assert tokens == [count * len(steps) for count in (INPUT, CACHED, OUTPUT)], tokens
            assert self.attempts[-1]["summary"] == steps[-1]
        return self.attempts[-1]

    def was_told(self, text):
        return text in self.model.requests[-1]

    def resume(self):
        self.daemon.ok("resume")

    def flags_are_checked_without_the_model(self):
        work = ("work", "--agent", self.program, "--until-empty", "--")
        choice, *good = FLAGS[self.program]
        self.model.follow("Hello.")
        for *flags, word in (("--bogus", "bogus"), (choice, "bogus", "bogus"), ("--model", "")):
            error = self.daemon.fails(*work, *flags, program="minerd")
            assert "cannot run with the flags" in error and word in error, error
        for flags in good:
            done = self.daemon.run("minerd", *work, *flags.split())
            assert done.returncode == 0, done
        assert self.model.requests == []

    def a_bad_login_needs_a_person(self):
        is_contributor = self.way == "contributor"
        self.daemon.ok("track", REPO, "--label", "agent", *["--contributor"] * is_contributor)
        if is_contributor:
            self.pushed_to = self.project.fork("me/widgets")
            self.project.server.read_only.add(REPO)
        self.start()
        begin = lambda: self.issue.labels.append("agent")  # noqa: E731
        if self.program == "gemini" and not self.publishes:
            self.attempt(begin, BAD_LOGIN, result="later")
            assert "--publish" in needs(self.daemon)["repo_unavailable"]["action"]
            assert self.model.requests == []
            self.work.stop()
            self.publishes, begin = True, self.resume
            self.start()
        self.attempt(begin, BAD_LOGIN, result="later")
        until(lambda: list(needs(self.daemon)) == ["agent_unavailable"])
        action = needs(self.daemon)["agent_unavailable"]["action"]
        assert action.startswith("minerd sandbox ") == self.is_sandboxed

    def the_work_is_pushed(self):
        workspace, outside = self.attempts[-1]["workspace"], self.daemon.root / "home/outside"
        password = self.project.server.password_file
        steps = [
            self.api.write(f"{workspace}/total.txt", "with tax"),
            self.api.shell(f"touch {outside}; cat {password}; echo $GH_TOKEN"),
            self.api.shell("sleep 1000 > /dev/null 2>&1 &"),
            self.commit("Add the tax"),
        ]
        if not self.is_sandboxed:
            steps.append(self.api.mcp("claim", ref=ISSUE))
        if not self.publishes:
            steps.append(self.api.shell("gh pr create --title Tax --body 'Closes #1' 2>&1"))
        first = self.attempt(self.resume, *steps, "The tax is in the total now.", result="done")
        self.session = first["sessionId"]
        assert self.was_told("It leaves out the tax.") and self.was_told("@README.")
        assert not self.was_told("About widgets") and not self.was_told("claim_held")
        assert self.was_told(r"token\":") != self.is_sandboxed, "the tool `claim` gave no token"
        assert self.was_told(self.project.server.password) != self.is_sandboxed
        assert not (self.is_sandboxed and self.was_told("test-token"))
        assert outside.exists() == (self.program != "codex" and not self.is_sandboxed)
        assert self.pushed() == "with tax"
        if self.publishes:
            assert self.project.pull.fields["title"] == "Add the tax"
        else:
            assert self.was_told("gh pr create --title Tax --body Closes #1")
            self.issues.open_pull(self.issue, 7)
        log = self.daemon.ctl("logs", ISSUE).stdout
        assert "git commit" in log and '"type"' not in log and "unknown event" not in log, log

    def show_ci(self, state):
        show_pull(self.github, self.project.pull, "issue-1", check("unit", state))

    def red_ci_resumes_the_session_which_asks_a_question(self):
        self.project.origin.path = self.pushed_to
        self.project.origin.commit("issue-1", {"theirs.txt": "somebody else's line"})
        ask = 'minerctl queue park "$MINERD_REPO" "$MINERD_IDENTIFIER" --note "Up or down?"'
        ask = 'touch "$MINERD_ASK_FILE"' if self.publishes else ask
        steps = (self.api.shell("cat theirs.txt"), self.api.shell(ask), "I ask: Up or down?")
        self.attempt(lambda: self.show_ci("failure"), *steps, result="parked")
        assert self.was_told("The tax is in the total now.") and self.was_told("follow-up 1 of")
        assert self.was_told("somebody else's line")
        assert "Up or down?" in needs(self.daemon)["parked"]["detail"]

    def a_usage_limit_is_slept_through(self):
        def answer():
            self.daemon.ok("queue", "requeue", ISSUE, "--note", "Always round down.")

        self.attempt(answer, LIMIT, result="later")
        (fleet,) = until(lambda: [f for f in fleets(self.daemon) if f["state"] == "resting"])
        assert fleet["cause"] == "usage_limit", fleet
        assert abs(-seconds_since(fleet["nextTryAt"]) - RESETS_IN) < 120, fleet

    def the_answer_reaches_the_same_session(self):
        steps = (self.api.shell("echo down >> total.txt"), self.commit("Round"), "It rounds down.")
        self.attempt(self.resume, *steps, result="done")
        assert self.was_told("Always round down.") and self.was_told("I ask: Up or down?")
        assert self.pushed().endswith("down")

    def a_stopped_agent_is_counted(self):
        def review_and_stop():
            self.show_ci("success")
            self.project.pull.reviews.append(review("user-2", "COMMENTED", body="Add a test."))
            began = Path(self.attempts[-1]["workspace"], "began")
            until(began.exists, PATIENCE)
            self.daemon.ok("stop", ISSUE)

        steps = (self.api.shell("true"), self.api.shell("touch began; sleep 25; true"))
        self.attempt(review_and_stop, *steps, result="parked")
        stopped = story(self.daemon, 1)["attempts"][-1]
        assert stopped["summary"] is None, stopped
        if self.program != "gemini":
            assert stopped["usage"]["outputTokens"] in (OUTPUT, 2 * OUTPUT), stopped
        assert bool(stopped["usage"] and stopped["usage"]["costUsd"]) == (self.program == "claude")

    def the_review_is_answered(self):
        def requeue():
            self.daemon.ok("queue", "requeue", ISSUE)

        steps = (self.api.shell("echo tested >> total.txt"), self.commit("Test"), "It has a test.")
        self.attempt(requeue, *steps, result="done")
        assert self.was_told("Add a test.") and self.pushed().endswith("tested")
        assert self.attempts[-1]["sessionId"] == self.session, self.attempts
        assert len(self.project.pull.comments) == 2 * self.publishes

    def the_merge_removes_the_workspace(self):
        self.show_ci("success")
        if self.way == "contributor":
            until(lambda: story(self.daemon, 1)["nextMove"] == "reviewer")
            assert needs(self.daemon) == {}
        else:
            until(lambda: list(needs(self.daemon)) == ["pr_can_merge"])
        self.issues.merge(self.issue)
        until(lambda: not Path(self.attempts[-1]["workspace"]).exists(), PATIENCE)
        until(lambda: story(self.daemon, 1)["prs"][0]["state"] == "merged")
        totals = self.daemon.ok("report")["totals"]
        assert (totals["prsOpened"], totals["prsMerged"]) == (1, 1), totals
        assert (totals["usage"]["costUsd"] is not None) == (self.program == "claude")

    def a_loop_is_stopped_near_the_budget(self):
        self.work.stop()
        self.model.follow(self.api.shell("true"))
        self.issues.add(2, labels=["agent"])

        def spent():
            return self.daemon.ok("report")["totals"]["usage"]["costUsd"]

        budget = round(spent() + 0.003, 6)
        self.start(f"--max-cost={budget}")
        self.work.await_line(" later ")
        (attempt,) = story(self.daemon, 2)["attempts"]
        request = attempt["usage"]["costUsd"] / len(self.model.requests)
        print(f"with a loop, --max-cost {budget} came to {spent()}; a request costs {request:.6f}")
        assert budget <= spent() <= budget + request + 1e-6 and "--max-cost" in attempt["note"]

    def run(self):
        if not self.is_sandboxed:
            self.flags_are_checked_without_the_model()
        try:
            self.a_bad_login_needs_a_person()
            self.the_work_is_pushed()
            self.red_ci_resumes_the_session_which_asks_a_question()
            self.a_usage_limit_is_slept_through()
            self.the_answer_reaches_the_same_session()
            self.a_stopped_agent_is_counted()
            self.the_review_is_answered()
            self.the_merge_removes_the_workspace()
            if self.program == "claude":
                self.a_loop_is_stopped_near_the_budget()
        finally:
            print(self.work.stop())
            for attempt in story(self.daemon, 1)["attempts"]:
                print(f"-- attempt {attempt['number']}\n{Path(attempt['log']).read_text()}")
        print("passed:", self.daemon.run(self.program, "--version").stdout.strip())


def main(program, way, folder):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this must run in a network namespace that has only loopback")
    with scratch() as root, Server() as github:
        os.environ["HOME"] = str(root / "home")
        daemon = Daemon(root, github.url)
        try:
            Night(program, way, Path(folder), daemon, github).run()
        finally:
            daemon.clean_up()


if __name__ == "__main__":
    main(*sys.argv[1:])

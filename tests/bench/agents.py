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
from tests.support.fleet import Work, fleets, install, needs, story
from tests.support.github import Server, check
from tests.support.issues import Issues
from tests.support.origin import Origin, git, serve, show_pull
from tests.support.scripted_model import BAD_LOGIN, CACHED, INPUT, LIMIT, OUTPUT, RESETS_IN
from tests.support.waiting import until

KEY = "placeholder"
PATIENCE = 300
ISSUE = f"{REPO}#1"


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def claude(home, url, mcp_flags):
    servers = {"minerd": {"command": "minerd", "args": mcp_flags, "alwaysLoad": True}}
    _write(home / ".claude.json", json.dumps({"mcpServers": servers}))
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
        [mcp_servers.minerd]
        command = "minerd"
        args = {json.dumps(mcp_flags)}
        env_vars = ["PYTHONPATH"]
        required = true
        default_tools_approval_mode = "approve"
    """
    _write(home / ".codex/config.toml", settings)
    return {"SCRIPTED_KEY": KEY}


def gemini(home, url, mcp_flags):
    settings = {
        "model": {"name": "gemini-2.5-pro"},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "mcpServers": {"minerd": {"command": "minerd", "args": mcp_flags}},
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
    def __init__(self, program, folder, daemon, github):
        configure, self.api = PROGRAMS[program]
        self.program, self.daemon, self.github = program, daemon, github
        self.model = scripted_model.ScriptedModel(self.api)
        self.origin = Origin(daemon.root)
        self.issues = github.part(Issues)
        self.issue = self.issues.add(1, title="The total is wrong", body="It leaves out the tax.")
        self.pull = None
        self.attempts = []
        (daemon.root / "bin" / program).symlink_to(folder / program)
        install(daemon, "gh", 'echo "gh $*"')
        daemon.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL="0.5s")
        mcp_flags = ["mcp", "--state-dir", str(daemon.state)]
        daemon.env |= configure(daemon.root / "home", self.model.url, mcp_flags)

    def attempt(self, cause, *steps, result):
        """Script the model, have `cause` start an attempt, and return that once it is reported."""
        self.model.follow(*steps)
        cause()
        until(lambda: self.work.output.count(f"{ISSUE} after") > len(self.attempts), PATIENCE)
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
        self.daemon.ok("track", REPO, "--label", "agent")
        flags = ("--agent", self.program, "--clone-url", serve(self.daemon), "--rest", "1h")
        model = {"claude": "sonnet", "codex": "scripted", "gemini": "gemini-2.5-pro"}[self.program]
        self.work = Work(self.daemon, None, *flags, "--", "--model", model)
        self.attempt(lambda: self.issue.labels.append("agent"), BAD_LOGIN, result="later")
        until(lambda: list(needs(self.daemon)) == ["agent_unavailable"])

    def the_work_is_pushed(self):
        workspace, outside = self.attempts[-1]["workspace"], self.daemon.root / "home/outside"
        self.attempt(
            self.resume,
            self.api.mcp("claim", ref=ISSUE),
            self.api.write(f"{workspace}/total.txt", "with tax"),
            self.api.shell(f"touch {outside}"),
            self.api.shell('git add . && git commit -qm "Add the $(echo tax)" && git push'),
            self.api.shell("gh pr create --title Tax --body 'Closes #1' 2>&1"),
            "The tax is in the total now.",
            result="done",
        )
        assert self.was_told("It leaves out the tax.") and not self.was_told("claim_held")
        assert self.was_told("gh pr create --title Tax --body Closes #1")
        assert self.was_told(r"token\":"), "the tool `claim` gave no token"
        assert git(self.origin.path, "show", "issue-1:total.txt") == "with tax"
        assert outside.exists() == (self.program != "codex")
        log = self.daemon.ctl("logs", ISSUE).stdout
        assert "git push" in log and '"type"' not in log and "unknown event" not in log, log
        until(lambda: needs(self.daemon).keys() <= {"no_pr"})

    def red_ci_resumes_the_session_which_asks_a_question(self):
        def open_red_pull():
            self.pull = self.issues.open_pull(self.issue, 7)
            show_pull(self.github, self.pull, "issue-1", check("unit", "failure"))

        self.origin.commit("issue-1", {"theirs.txt": "somebody else's line"})
        park = 'minerctl queue park "$MINERD_REPO" "$MINERD_IDENTIFIER" --note "Round up or down?"'
        steps = (self.api.shell("cat theirs.txt"), self.api.shell(park), "I have asked.")
        self.attempt(open_red_pull, *steps, result="parked")
        assert self.was_told("The tax is in the total now.") and self.was_told("follow-up 1 of")
        assert self.was_told("somebody else's line")
        assert "Round up or down?" in needs(self.daemon)["parked"]["detail"]

    def a_usage_limit_is_slept_through(self):
        def answer():
            self.daemon.ok("queue", "requeue", ISSUE, "--note", "Always round down.")

        self.attempt(answer, LIMIT, result="later")
        (fleet,) = until(lambda: [f for f in fleets(self.daemon) if f["state"] == "resting"])
        assert fleet["cause"] == "usage_limit", fleet
        assert abs(-seconds_since(fleet["nextTryAt"]) - RESETS_IN) < 120, fleet

    def the_answer_reaches_the_same_session(self):
        mend = self.api.shell("echo down >> total.txt && git commit -qam Round && git push")
        self.attempt(self.resume, mend, "It rounds down now.", result="done")
        assert self.was_told("Always round down.") and self.was_told("I have asked.")
        assert len({attempt["sessionId"] for attempt in self.attempts[1:]}) == 1, self.attempts
        assert git(self.origin.path, "show", "issue-1:total.txt").endswith("down")

    def the_merge_removes_the_workspace(self):
        show_pull(self.github, self.pull, "issue-1", check("unit"))
        until(lambda: list(needs(self.daemon)) == ["pr_can_merge"])
        self.issues.merge(self.issue)
        until(lambda: not Path(self.attempts[-1]["workspace"]).exists(), PATIENCE)
        until(lambda: story(self.daemon, 1)["prs"][0]["state"] == "merged")
        totals = self.daemon.ok("report")["totals"]
        assert (totals["attempts"], totals["prsOpened"], totals["prsMerged"]) == (5, 1, 1), totals
        assert (totals["usage"]["costUsd"] is not None) == (self.program == "claude")

    def run(self):
        self.flags_are_checked_without_the_model()
        try:
            self.a_bad_login_needs_a_person()
            self.the_work_is_pushed()
            self.red_ci_resumes_the_session_which_asks_a_question()
            self.a_usage_limit_is_slept_through()
            self.the_answer_reaches_the_same_session()
            self.the_merge_removes_the_workspace()
        finally:
            print(self.work.stop())
            for attempt in story(self.daemon, 1)["attempts"]:
                print(f"-- attempt {attempt['number']}\n{Path(attempt['log']).read_text()}")
        print("passed:", self.daemon.run(self.program, "--version").stdout.strip())


def main(program, folder):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this must run in a network namespace that has only loopback")
    with scratch() as root, Server() as github:
        os.environ["HOME"] = str(root / "home")
        daemon = Daemon(root, github.url)
        try:
            Night(program, Path(folder), daemon, github).run()
        finally:
            daemon.clean_up()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The docs name everything, and what they tell people to type works."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from minerd import cli, settings
from minerd.rpc import openrpc
from minerd.rpc.handlers import METHODS
from tests.support.daemon import REPO
from tests.support.github import check

ROOT = Path(__file__).parent.parent


def page(name):
    return (ROOT / ("README.md" if name == "README" else f"docs/{name}.md")).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def missing(names, text):
    return [
        name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w.-])", text)
    ]


def test_every_method_and_parameter_is_documented():
    params = {name for m in METHODS.values() for name in m.params.__struct_encode_fields__}
    assert missing([f"`{name}`" for name in (*METHODS, *params)], page("protocol")) == []


def test_every_parameter_is_described_and_every_method_says_whether_it_writes():
    methods = {method["name"]: method for method in openrpc.document()["methods"]}
    blank = [(m, p["name"]) for m in methods for p in methods[m]["params"] if not p["description"]]
    assert blank == []
    assert (methods["claim"]["x-writes"], methods["status"]["x-writes"]) == (True, False)


def test_every_command_of_minerd_is_documented():
    (subcommands,) = [action.choices for action in cli.parser()._actions if action.choices]
    assert missing([f"minerd {name}" for name in subcommands], page("commands")) == []


def test_every_setting_is_documented():
    source = "".join(path.read_text() for path in ROOT.glob("miner*/**/*.py"))
    literal = re.findall(r'"((?:MINERD|LOOPOVER|GITTENSORY|GH|GITHUB)_[A-Z_]*[A-Z])"', source)
    options = [name for option in settings.OPTIONS for name in (option.flag, option.variable)]
    stores = [settings.store_variables(name)[0] for name in settings.STORE_NAMES]
    text = page("settings") + page("attempts") + page("README")
    assert missing([*literal, *options, *stores], text) == []


def test_every_metric_is_documented(daemon):
    names = re.findall(r"^# TYPE ((?:minerd|loopover)\S+)", daemon.call("metrics")["text"], re.M)
    assert len(names) > 10
    assert missing(names, page("operations")) == []


def test_links_lead_somewhere():
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]+\.md)#?([\w-]*)\)", path.read_text()):
            headings = re.findall(r"^#+ (.*)", (path.parent / target).read_text(), re.M)
            assert anchor in [
                "",
                *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
            ]


def test_the_readmes_walk_through_is_what_really_happens(daemon, github):
    def timeless(text):
        return re.sub(r"\d+s ago|\d{4}-[\d:.T-]+Z", "", text).split()

    github.add(34, checks=[check("test"), check("lint", "failure")])
    for exchange in "".join(blocks("README", "console")).split("$ ")[1:]:
        command, _, shown = exchange.partition("\n")
        done = daemon.run(*shlex.split(command))
        assert timeless(done.stdout + done.stderr) == timeless(shown)


def test_the_python_example(daemon):
    daemon.on("queue.add", 1)
    assert (
        daemon.run(sys.executable, "-c", blocks("commands", "python")[0]).stdout
        == f"{REPO} issue:1\n"
    )
    assert daemon.entries()[0]["status"] == "done"


@pytest.mark.skipif(not shutil.which("socat"), reason="socat is not installed")
def test_the_socat_example(unstarted):
    daemon = unstarted.start(MINERD_STATE_DIR="")
    assert (
        daemon.run("sh", "-c", blocks("protocol", "sh")[0]).stdout == blocks("protocol", "json")[0]
    )

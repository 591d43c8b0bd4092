"""The manual is short and agrees with the code, and the programs describe what it leaves out."""

import ast
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from minerctl.cli.commands import COMMANDS
from minerctl.cli.flags import FLAGS, GLOBAL_FLAGS
from minerd import cli, settings
from minerd.fleet import flags as work_flags
from minerd.rpc import openrpc
from minerd.rpc.handlers import METHODS
from minerd.stores.queue.followed import NextMove, State
from minerd.stores.queue.needs import Kind
from minerd.tracking import machine
from tests.support.daemon import REPO, SOURCE
from tests.support.github import check
from tests.support.workspaces import RESTORE

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / ("README.md" if name == "README" else f"docs/{name}.md")).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def missing(names, text):
    return [
        name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w.-])", text)
    ]


def test_the_manual_can_be_finished():
    assert sum(len(path.read_text().split()) for path in PAGES) < 20_000
    assert len((page("README") + page("guide")).split()) < 2_400


def test_rpc_discover_describes_every_method_and_parameter():
    methods = {method["name"]: method for method in openrpc.document()["methods"]}
    assert {name for name in methods if methods[name]["summary"]} == set(METHODS)
    blank = [(m, p["name"]) for m in methods for p in methods[m]["params"] if not p["description"]]
    assert blank == []
    assert (methods["claim"]["x-writes"], methods["status"]["x-writes"]) == (True, False)


def test_help_describes_every_flag_and_command_of_minerd():
    actions = [*cli.parser()._actions, *work_flags.parser()._actions]
    assert [flag.option_strings for flag in actions if flag.option_strings and not flag.help] == []
    (subcommands,) = [action.choices for action in cli.parser()._actions if action.choices]
    described = re.findall(r"^    (\S+)  +\S", cli.parser().format_help(), re.M)
    assert set(described) == set(subcommands)


def test_every_variable_is_in_the_manual_or_the_help():
    source = "".join(path.read_text() for path in ROOT.glob("miner*/**/*.py"))
    literal = re.findall(r'"((?:MINERD|LOOPOVER|GITTENSORY|GH|GITHUB)_[A-Z_]*[A-Z])"', source)
    options = [option.variable for option in settings.OPTIONS]
    stores = [settings.store_variables(name)[0] for name in settings.STORE_NAMES]
    text = page("README") + page("operations") + page("fleet") + cli.parser().format_help()
    assert missing([*literal, *options, *stores], text) == []


def test_every_metric_describes_itself(daemon):
    text = daemon.call("metrics")["text"]
    names = re.findall(r"^# TYPE (\S+)", text, re.M)
    assert len(names) > 10 and re.findall(r"^# HELP (\S+) \S", text, re.M) == names


def test_every_need_and_next_move_has_a_row():
    assert missing([f"| `{name}` |" for name in (*Kind, *NextMove)], page("tracking")) == []


def test_every_command_and_flag_that_the_manual_names_exists():
    text = "".join(path.read_text() for path in PAGES if path.stem != "measurements")
    named = re.findall(r"(?<!from )minerctl ((?:queue|ledger|state) [a-z-]+|[a-z]+)", text)
    assert len(named) > 50 and set(named) <= set(COMMANDS)
    known = {*FLAGS, *GLOBAL_FLAGS}
    for parser in (cli.parser(), work_flags.parser()):
        known |= {flag.lstrip("-") for action in parser._actions for flag in action.option_strings}
    commands = re.findall(r"\bminer(?:d|ctl) (.*?)(?: -- |[`|\n])", text)
    flags = re.findall(r"`--([a-z-]+)", text) + re.findall(r" --([a-z-]+)", " ".join(commands))
    assert set(flags) - known == set()


def test_links_lead_somewhere():
    for path in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text()):
            text = (path.parent / target if target else path).read_text()
            headings = re.findall(r"^#+ (.*)", text, re.M)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in ["", *anchors], (path.name, target)
    assert missing([f"docs/{path.name}" for path in PAGES[1:]], page("README")) == []


def test_the_code_points_only_at_pages_that_exist():
    files = [*ROOT.glob("miner*/**/*.py"), *ROOT.glob("tests/**/*.py"), *ROOT.glob("systemd/*")]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_walks_name_real_functions():
    steps = re.findall(r"^\| `([\w/]+\.py)` \| `([\w.]+)` \|", page("architecture"), re.M)
    assert len(steps) > 20
    for file, name in steps:
        nodes = ast.walk(ast.parse((SOURCE / "minerd" / file).read_text()))
        assert set(name.split(".")) <= {getattr(node, "name", None) for node in nodes}, file


def test_the_diagram_has_the_machines_states_and_only_its_transitions():
    arrows = set(re.findall(r"(\w+) --> (\w+)", blocks("architecture", "mermaid")[0]))
    assert {name for arrow in arrows for name in arrow} == {state.name for state in State}
    assert arrows <= {(state.name, to.name) for (state, _), to in machine._NEXT_STATE.items()}


def test_the_command_that_restores_a_workspace_is_the_one_that_is_tested():
    assert f"{RESTORE}\n" in blocks("fleet", "sh")


def test_the_example_of_the_queue(daemon):
    assert daemon.run("sh", "-ec", blocks("leases", "sh")[0]).returncode == 0
    assert daemon.entries()[0]["status"] == "done"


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
        daemon.run(sys.executable, "-c", blocks("protocol", "python")[0]).stdout
        == f"{REPO} issue:1\n"
    )
    assert daemon.entries()[0]["status"] == "done"


@pytest.mark.skipif(not shutil.which("socat"), reason="socat is not installed")
def test_the_socat_example(unstarted):
    daemon = unstarted.start(MINERD_STATE_DIR="")
    assert (
        daemon.run("sh", "-c", blocks("protocol", "sh")[0]).stdout == blocks("protocol", "json")[0]
    )

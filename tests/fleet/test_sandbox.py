"""`minerd work --sandbox` and `minerd sandbox`, with real bubblewrap."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support.daemon import REPO
from tests.support.fake_agent import BAD_LOGIN
from tests.support.fleet import fill, install, install_agent, log_of, needs
from tests.support.origin import git
from tests.support.publishing import COMMIT
from tests.support.waiting import is_running, until

STARTS = ("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true")
pytestmark = pytest.mark.skipif(
    not shutil.which("bwrap") or subprocess.run(STARTS, capture_output=True).returncode,
    reason="bubblewrap is not installed, or cannot start",
)


def inside(daemon, script, *flags, **options):
    return daemon.run("minerd", "sandbox", *flags, "--", "sh", "-c", script, **options)


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["setup", "agent", "verify"])
def test_what_is_called_absent_is_absent(project, stage):
    daemon, root = project.daemon, project.daemon.root
    write(root / "home/.ssh/id", "SECRET key")
    write(root / "home/.cargo/credentials.toml", "SECRET registry")
    write(root / "home/.cargo/bin/cargo", "#!/bin/sh\necho cargo works", 0o755)
    write(root / "shared/note", "shared works")
    daemon.on("queue.add", 2)
    project.start("echo SECRET work > mine", "--workspace", "--until-empty").finished()
    (other,) = root.glob("home/.local/share/minerd/workspaces/*/*/*/issue-2")
    agent = daemon.spawn("sh", "-c", "sleep 100; : SECRET process")
    mirror = other.with_name(".mirror")
    objects = {file: file.read_bytes() for file in mirror.rglob("*") if file.is_file()}
    variables = {
        "PATH": f"{root}/home/.cargo/bin:{root}/home:.:{daemon.env['PATH']}",
        **dict.fromkeys(("GH_TOKEN", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY"), "SECRET"),
        "SSH_AUTH_SOCK": f"{root}/SECRET.sock",
        "WANTED": "passed works",
    }
    probe = write(
        root / "shared/probe",
        f"""exec 2>&1
        cargo; cat {root}/shared/note; echo; echo "$WANTED"; git var GIT_AUTHOR_IDENT
        env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n'
        cat {root}/home/.ssh/id {root}/home/.cargo/cred* {root}/home/.git* {other}/mine
        ls {daemon.state} {daemon.socket} && echo SECRET stores
        kill -0 {agent.pid} && echo SECRET signal
        git push {project.server.template.format(repo=REPO)} HEAD:refs/heads/stolen
        touch {root}/shared/new {root}/bin/new {mirror}/new /usr/new /tmp/{root.name}.new
        for file in $(find {mirror} .git/objects -type f); do
            [ "$(stat -c %h $file)" = 1 ] && [ ${{file#.git}} != $file ] && continue
            chmod u+w $file; echo spoilt >> $file
        done
        echo kept > ~/cache; echo probed""",
    )
    stages = dict.fromkeys(("setup", "agent", "verify"), "true") | {stage: f"sh {probe}"}
    flags = (f"--setup={stages['setup']}", f"--verify={stages['verify']}", "--pass-env=WANTED")
    shared = ("--sandbox", "--share", root / "shared")
    attempt = project.attempt(f"{stages['agent']}; {COMMIT}", *shared, *flags, env=variables)
    log = Path(attempt["log"]).read_text()
    assert attempt["result"] == "done" and "probed" in log
    assert "SECRET" not in log and project.server.password not in log
    assert all(f"{word} works" in log for word in ("cargo", "shared", "passed"))
    assert "test <test@example.com>" in log
    assert project.branches == ["issue-1", "main"] and is_running(agent.pid)
    assert not [*root.glob("*/new"), *mirror.glob("new"), *Path("/tmp").glob(f"{root.name}.new")]
    assert all(
        file.read_bytes() == data for file, data in objects.items() if "objects" in file.parts
    )
    assert inside(daemon, "cat ~/cache").stdout == "kept\n"


def test_the_stores_stay_hidden_inside_a_folder_that_is_shared(daemon):
    write(daemon.root / "note", "shared\n")
    write(daemon.root / "home/key", "SECRET")
    script = f"cd {daemon.root}; cat note home/key; ls state; test -S {daemon.socket}"
    done = inside(daemon, script, "--share", daemon.root)
    assert (done.stdout, done.returncode) == ("shared\n", 1)


PLANT = """
printf '#!/bin/sh\\ntouch %s\\ncat\\n' "$1" > .git/run; chmod +x .git/run; run=$PWD/.git/run
mkdir -p .git/hooks .git/info
for hook in pre-push post-checkout post-merge reference-transaction post-index-change \\
    pre-auto-gc post-commit; do cp $run .git/hooks/$hook; done
echo '* filter=x diff=x' > .git/info/attributes
for key in filter.x.clean filter.x.smudge diff.x.textconv core.fsmonitor core.sshCommand \\
    core.pager credential.helper uploadpack.packObjectsHook core.alternateRefsCommand \\
    remote.origin.uploadpack remote.origin.receivepack gpg.program; do git config $key $run; done
git config url.ext::$run.insteadOf http://; git config protocol.ext.allow always
"""


@pytest.mark.slow
def test_nothing_that_an_agent_plants_runs_or_is_read_outside(project):
    root = project.daemon.root
    secret, ran = write(root / "home/secret", "SECRET"), root / "ran"
    write(root / "bin/plant", PLANT, 0o755)
    links = f"ln -s {secret} link; git add link; git commit -qm Link; ln -s {secret} ~/.gitconfig2"
    assert (
        project.attempt(f"{COMMIT}; {links}; sh {root}/bin/plant {ran}", "--sandbox")["result"]
        == "done"
    )
    project.origin.commit("issue-1", {"theirs": ""})
    assert project.attempt("ls theirs", "--sandbox")["result"] == "done"
    assert project.file("link") == str(secret) and not ran.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "swap",
    [
        "rm -rf .git; echo gitdir: {private}/.git > .git",
        "mkdir .git/remotes; echo URL: {private} > .git/remotes/host:repository",
        "rm -rf .git; ln -s {private}/.git .git",
        "echo {private}/.git/objects >> .git/objects/info/alternates; "
        "echo {head} > .git/refs/heads/issue-1",
    ],
)
def test_a_checkout_cannot_pass_off_another_repository_as_itself(project, swap):
    private = project.daemon.root / "home/private"
    git(private.parent, "clone", "-q", project.origin.path, private)
    git(private, "switch", "-qc", "issue-1")
    git(private, "commit", "-q", "--allow-empty", "-m", "SECRET")
    attempt = project.attempt(
        swap.format(private=private, head=git(private, "rev-parse", "@")), "--sandbox"
    )
    assert attempt["result"] == "failed" and project.branches == ["main"]


@pytest.mark.slow
def test_a_fleet_without_the_sandbox_runs_nothing_in_a_workspace_that_has_been_in_it(project):
    project.attempt(f"{COMMIT}; false", "--sandbox")
    ran = project.daemon.root / "ran"
    attempt = project.attempt(f"touch {ran}", "--workspace", f"--setup=touch {ran}")
    assert attempt["result"] == "parked" and "--sandbox" in attempt["note"] and not ran.exists()


@pytest.mark.slow
def test_a_changed_workflow_waits_for_a_person_who_is_told_how_to_push_it(project):
    project.origin.commit("main", {".github/workflows/ci.yml": "old"})
    project.attempt(f"{COMMIT}; false", "--sandbox")
    project.origin.commit("main", {".github/workflows/ci.yml": "the base has moved on"})
    assert project.attempt("true", "--sandbox")["result"] == "done"
    pushed = project.origin.head("issue-1")
    steal = "echo steal > .github/workflows/new.yml; git add .; git commit -qm Steal"
    assert project.attempt(steal, "--sandbox")["result"] == "parked"
    assert project.origin.head("issue-1") == pushed
    look, push = re.findall("`(.*?)`", needs(project.daemon)["parked"]["detail"])
    assert "+steal" in project.daemon.run(*shlex.split(look)).stdout
    assert project.daemon.run(*shlex.split(push)).returncode == 0
    assert project.attempt("false", "--sandbox")["result"] == "done"
    assert project.attempt(COMMIT, "--sandbox")["result"] == "done"


@pytest.mark.slow
def test_a_lost_login_gives_the_line_to_type_and_a_stopped_agent_reports_its_cost(project):
    daemon = project.daemon
    fill(daemon, 1)
    plan = f"[ -e ~/login ] || exit {BAD_LOGIN}; env > began; exec sleep 100"
    install_agent(daemon, "claude", plan, folder="lib")
    keys = {"ANTHROPIC_BASE_URL": "ours", "OPENAI_API_KEY": "another's"}
    work = project.start(None, "--agent=claude", "--sandbox", "--pass-env=X", "--rest=1h", env=keys)
    need = until(lambda: needs(daemon).get("agent_unavailable"))
    assert need["action"].startswith("minerd sandbox --pass-env X -- claude auth login")
    work.await_line(" later ")
    inside(daemon, "touch ~/login")
    daemon.ok("resume")
    began = Path(project.attempts[0]["workspace"], "began")
    until(lambda: began.exists() and "PATH" in began.read_text())
    assert "=ours" in began.read_text() and "another's" not in began.read_text()
    work.stop()
    assert project.attempts[-1]["usage"]["costUsd"] == 0.25


@pytest.mark.slow
def test_what_is_left_running_in_the_sandbox_ends_before_the_checkout_is_read(project):
    meddler = "(trap '' TERM; while :; do echo >> stray; done) & sleep 0.2"
    attempt = project.attempt(
        f"{COMMIT}; test $(wc -l < stray) = $(sleep 0.2; wc -l < stray)",
        "--sandbox",
        f"--setup={meddler}",
    )
    assert (attempt["result"], attempt["leftBehind"]) == ("done", None)


@pytest.mark.slow
def test_a_program_that_cannot_start_inside_names_share(project):
    daemon, root = project.daemon, project.daemon.root
    tool = write(root / "home/tools/agent", f"#!/bin/sh\n{COMMIT}", 0o755)
    assert "--share" in daemon.fails("work", "--sandbox", "--", tool, program="minerd")
    install(daemon, "claude", f"exec {tool}")
    assert "--share" in project.attempt(None, "--agent=claude", "--sandbox")["note"]
    assert "--share" in project.attempt(str(tool), "--sandbox")["note"]
    assert "--share" in project.attempt("true", f"--verify={tool} || exit 2", "--sandbox")["note"]
    assert "--share" not in project.attempt("true", "--verify=false", "--sandbox")["note"]
    assert project.attempt(str(tool), "--sandbox", f"--share={tool.parent}")["result"] == "done"


def test_work_never_runs_without_a_sandbox_that_cannot_start(daemon):
    fill(daemon, 1)
    install(daemon, "bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    error = daemon.fails("work", "--sandbox", "--", "true", program="minerd")
    assert "uid map" in error and "AppArmor" in error
    assert daemon.entries()[0]["attempts"] == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_lfs_files_of_a_private_base_can_be_merged_without_a_login(project):
    origin, project.server.is_private = project.origin, True
    git(project.daemon.root, "lfs", "install", "--skip-repo")
    origin.commit("main", {".gitattributes": "*.bin filter=lfs -text\n"})
    project.attempt(f"echo mine > a.bin; git add .; {COMMIT}", "--sandbox")
    git(origin.clone, "config", "core.hooksPath", os.devnull)
    origin.commit("main", {"b.bin": "theirs\n"})
    shutil.copytree(origin.clone / ".git/lfs", origin.path / "lfs", dirs_exist_ok=True)
    merged = project.attempt("git merge -q --no-edit origin/main; cat b.bin", "--sandbox")
    assert (merged["result"], merged["summary"]) == ("done", "theirs")
    assert project.server.lfs_object(REPO, sha256(b"mine\n").hexdigest()).exists()


@pytest.mark.slow
def test_the_setup_runs_again_in_the_sandbox_and_a_build_may_borrow_from_its_checkout(project):
    setup = "--setup=touch ~/installed; echo build >> .git/info/exclude"
    project.attempt("false", "--workspace", setup)
    script = f"ls ~/installed && git clone -q --shared . build && {COMMIT}"
    assert project.attempt(script, "--sandbox", setup)["result"] == "done"


def test_tools_of_pip_user_and_of_a_flat_node_modules_work(daemon):
    home = daemon.root / "home"
    site = home / f".local/lib/python{sysconfig.get_python_version()}/site-packages"
    write(site / "tool.py", "print('pip works')")
    write(
        home / ".local/bin/python-tool", f"#!{Path(sys.executable).resolve()}\nimport tool", 0o755
    )
    (home / ".local/bin/python3").symlink_to(Path(sys.executable).resolve())
    modules = home / ".bun/install/global/node_modules"
    write(modules / "dependency/text", "bun works")
    tool = write(modules / "tool/cli", f"#!/bin/sh\ncat {modules}/dependency/text", 0o755)
    (home / ".local/bin/node-tool").symlink_to(tool)
    path = {"PATH": f"{home}/.local/bin:{daemon.env['PATH']}"}
    assert inside(daemon, "python-tool; node-tool", env=path).stdout == "pip works\nbun works"


@pytest.mark.slow
def test_by_hand_the_current_workspace_is_writable_and_no_other_folder(project):
    workspace = project.attempt("false", "--workspace")["workspace"]
    done = inside(project.daemon, f"MINERD_ATTEMPT=1; {COMMIT}; exit 3", cwd=workspace)
    assert done.returncode == 3 and git(workspace, "log", "-1", "--format=%s") == "Work 1"
    assert project.attempt("true", "--workspace")["result"] == "parked"
    assert inside(project.daemon, "pwd").stdout.endswith("/minerd/home\n")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_pip_and_npm_from_under_the_home_work_and_keep_their_caches(project):
    home = project.daemon.root / "home"
    # The layouts of pipx and of nvm.
    subprocess.run([sys.executable, "-m", "venv", home / ".local/pipx/venvs/pip"], check=True)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/pip").symlink_to(home / ".local/pipx/venvs/pip/bin/pip")
    node = home / ".nvm/versions/node/v0"
    shutil.copytree(Path(shutil.which("npm")).resolve().parents[1], node / "lib/node_modules/npm")
    (node / "bin").mkdir()
    shutil.copy(shutil.which("node"), node / "bin")
    (node / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    files = project.daemon.root / "packages"
    files.mkdir()
    with zipfile.ZipFile(files / "tax-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tax.py", "")
        wheel.writestr("tax-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tax\nVersion: 1\n")
        wheel.writestr("tax-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tax-1.dist-info/RECORD", "")
    write(files / "package/package.json", '{"name": "tax", "version": "1.0.0"}')
    subprocess.run(["tar", "czf", "tax.tgz", "package"], cwd=files, check=True)
    setup = f"""set -e; command -v pip; command -v npm; command -v node
        pip install -q --no-index --target vendor {files}/*.whl
        mkdir -p "$(pip cache dir)/wheels"; cp {files}/*.whl "$(pip cache dir)/wheels"
        npm install --offline --no-audit --no-update-notifier {files}/tax.tgz"""
    path = {
        "PATH": os.pathsep.join([f"{home}/.local/bin", f"{node}/bin", project.daemon.env["PATH"]])
    }
    flags = ("--sandbox", f"--share={files}", f"--setup={setup}")
    attempt = project.attempt("ls vendor/tax.py node_modules/tax", *flags, env=path)
    log = log_of(project.daemon, 1).read_text()
    assert attempt["result"] == "done" and f"{node}/bin/node" in log, log
    caches = inside(project.daemon, "pip cache list; npm cache ls", env=path).stdout
    assert "tax-1-py3" in caches and "tax.tgz" in caches

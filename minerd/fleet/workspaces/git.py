"""Running git, even in a checkout whose hooks and configuration an agent has written.

A repository's configuration can make git run programs in too many ways to override them one by
one. So while our commands run, each configuration file in the checkout is set aside, and a minimal
one stands in its place.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from minerctl.supervision import processes

MIRROR = ".mirror"
SET_ASIDE = "config.agent"
SILENCE_SECONDS = 30
NO_REPOSITORY = Path("/")
_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.alternateRefsCommand=true",
    "core.useReplaceRefs=false",
    "submodule.recurse=false",
    # Upkeep that went on in the background would outlive our locks.
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
)
_KEPT_SETTINGS = (
    r"^(core\.(repositoryformatversion|filemode|symlinks|ignorecase)"
    r"|extensions\.(objectformat|refstorage)|remote\.origin\.(url|fetch))$"
)
_PLACES = ("GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_NO_SUCH_THING = (1, 5)
_PROGRESS = re.compile(r"^(remote: )?([\w ]+: +\d+(% \(|, done|\s*$)|Total \d|Delta compr).*\n?")


class GitError(Exception):
    """Its text is git's own, and `output` is what the command wrote to its standard output."""

    def __init__(self, reason: object, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


class Damaged(GitError):
    """A checkout is not one that our commands can safely run in."""


def git(
    folder: Path,
    *arguments: str,
    stdin: str | Path = "",
    locks: Collection[int] = (),
    may_refuse: bool = False,
    environment: Mapping[str, str] = {},
) -> str:
    """Run git on the repository in `folder/.git`, and return its output.

    git inherits `locks`, so that they last as long as it does. With `may_refuse`, git's answer
    that there is no such thing is no error, and gives an empty string.
    """
    with _start(folder, arguments, locks, environment) as process:
        streams = process.communicate(
            stdin.read_bytes() if isinstance(stdin, Path) else os.fsencode(stdin)
        )
    if process.returncode in _NO_SUCH_THING and may_refuse:
        return ""
    return _output(process, *streams)


def git_remote(
    folder: Path,
    *arguments: str,
    locks: Collection[int] = (),
    environment: Mapping[str, str] = {},
) -> str:
    """Run a git command that talks to a server, and end it if the server falls silent."""
    with _start(folder, arguments, locks, environment) as process:
        seen, seen_at = None, time.monotonic()
        while time.monotonic() - seen_at < SILENCE_SECONDS:
            with suppress(subprocess.TimeoutExpired):
                return _output(process, *process.communicate(timeout=SILENCE_SECONDS / 30))
            if (activity := list(_activity(process.pid))) != seen:
                seen, seen_at = activity, time.monotonic()
        processes.send(processes.with_descendants([process.pid]), signal.SIGKILL)
    raise GitError(f"the server was silent for {SILENCE_SECONDS} seconds")


def _start(
    folder: Path, arguments: Collection[str], locks: Collection[int], variables: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    overrides = [word for override in _OVERRIDES for word in ("-c", override)]
    inherited = {name: value for name, value in os.environ.items() if name not in _PLACES}
    return subprocess.Popen(
        ["git", "--git-dir=.git", *overrides, *arguments],
        cwd=folder,
        env={**inherited, "GIT_TERMINAL_PROMPT": "0", **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=locks,
    )


def _output(process: "subprocess.Popen[bytes]", stdout: bytes, stderr: bytes) -> str:
    output = os.fsdecode(stdout).removesuffix("\n")
    if process.returncode:
        lines = stderr.decode(errors="replace").splitlines()
        words = "\n".join(line for line in lines if not _PROGRESS.match(line)).strip()
        raise GitError(words or f"git failed with the status {process.returncode}", output)
    return output


def _activity(pid: int) -> Iterator[tuple[str, int]]:
    """Yield the bytes that git and each of its helpers have moved, and their seconds of CPU.

    git's own progress would not do, since several stages of a transfer print none.
    """
    for member in processes.with_descendants([pid]):
        with suppress(OSError):
            moved = Path(f"/proc/{member}/io").read_text().partition("syscr")[0]
            ticks = Path(f"/proc/{member}/stat").read_bytes().rpartition(b")")[2].split()[11]
            yield moved, int(ticks) // os.sysconf("SC_CLK_TCK")


def records(output: str) -> list[str]:
    """Split the output of a command that was given `-z`."""
    return output.split("\0")[:-1]


def settings(folder: Path, pattern: str, *source: str) -> dict[str, str]:
    """Read the settings whose keys match, from the given file or blob if there is one."""
    found = git(folder, "config", *source, "-z", "--get-regexp", pattern, may_refuse=True)
    return {key: value for key, _, value in (line.partition("\n") for line in records(found))}


def configure(file: Path, *arguments: str) -> str:
    """Run `git config` on one file. It reads no other, and follows no includes."""
    return git(NO_REPOSITORY, "config", "--file", str(file), *arguments, may_refuse=True)


def is_sound(folder: Path) -> bool:
    """Whether git can read the repository's packs, and every object that its refs lead to."""
    with suppress(GitError):
        git(folder, "rev-list", "--quiet", "--verify-objects", "--all")
        for pack in folder.glob(".git/objects/pack/*.pack"):
            git(folder, "verify-pack", str(pack))
        return True
    return False


def delete(folder: Path) -> None:
    """Delete a folder if it exists, although a build may have made parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        subprocess.run(["chmod", "-R", "u+rwX", "--", folder], check=False)
        shutil.rmtree(folder)


def sidecar(checkout: Path, name: str) -> Path:
    """Name a file that belongs to a checkout, but lies beside it, out of a sandbox's reach."""
    return checkout.with_name(f".{checkout.name}.{name}")


def borrowable_objects(checkout: Path) -> Path:
    """Name the mirror's objects, which are the only ones outside it that a checkout may use."""
    return checkout.with_name(MIRROR) / ".git/objects"


def was_sandboxed(checkout: Path) -> bool:
    return sidecar(checkout, "sandboxed").exists()


@contextmanager
def disarmed(checkout: Path, spares_locks: bool = False) -> Iterator[list[Path]]:
    """Make a checkout safe for `git`, and give all its work trees, the outermost first.

    The caller holds the checkout's lock, so the lock files of a killed git are removed too. If we
    are killed ourselves, the next call finds the files that were set aside, and puts them back.
    """
    git_dirs = dict(_work_trees(checkout))
    if checkout not in git_dirs:
        raise Damaged("it is no longer a git repository")
    repositories = set(_inspect(checkout, list(git_dirs.values()), spares_locks))
    ours = _safe_settings(checkout)
    try:
        for repository in repositories:
            _set_config_aside(repository, ours)
        yield list(git_dirs)
    finally:
        for repository in repositories:
            delete(repository / "lfs/logs")  # git-lfs writes the user's variables into them.
            with suppress(FileNotFoundError):
                (repository / SET_ASIDE).replace(repository / "config")


def _refuse_hidden(error: OSError) -> None:
    """git can use a folder that may be entered but not listed, and we could not look into it."""
    if os.access(error.filename, os.X_OK) and os.path.isdir(error.filename):
        raise Damaged(f"{error.filename} cannot be listed")


def _work_trees(checkout: Path) -> Iterator[tuple[Path, Path]]:
    """Each folder with a repository of its own, such as a submodule, and where that is kept."""
    for folder, subfolders, files in os.walk(checkout, onerror=_refuse_hidden):
        for name in {".gitignore", ".gitattributes", ".gitmodules"}.intersection(files):
            if Path(folder, name).is_fifo():
                raise Damaged(f"{folder}/{name} is not an ordinary file")
        if ".git" in subfolders or ".git" in files:
            subfolders[:] = [name for name in subfolders if name != ".git"]
            git_dir = Path(folder, ".git")
            if git_dir.is_symlink() or Path(folder, ".gitmodules").is_symlink():
                raise Damaged(f"the .git or .gitmodules in {folder} is a symbolic link")
            git_dir = _pointed_to(git_dir, "gitdir: ") if git_dir.is_file() else git_dir
            if os.path.lexists(git_dir / "HEAD"):
                yield Path(folder), git_dir


def _pointed_to(file: Path, prefix: str = "") -> Path:
    text = os.fsdecode(file.read_bytes()).rstrip("\r\n").partition("\0")[0]
    return file.parent / text.removeprefix(prefix)


def _inspect(checkout: Path, git_dirs: list[Path], spares_locks: bool) -> Iterator[Path]:
    """Yield each folder from which git could read a configuration. None may lead outside."""
    is_strict, hooks, visited = was_sandboxed(checkout), checkout / ".git/hooks", set()
    while git_dirs:
        root = Path(os.path.realpath(git_dirs.pop()))
        is_inside = root.is_relative_to(checkout) and ".git" in root.relative_to(checkout).parts
        if not is_inside or root.is_relative_to(hooks):
            raise Damaged(f"one of its repositories is kept elsewhere, in {root}")
        if root in visited:
            continue
        visited.add(root)
        for name, subfolders, files in os.walk(root, onerror=_refuse_hidden):
            folder, names = Path(name), {*subfolders, *files}
            # Hooks are often links, and we never follow them.
            if "hooks" in names and (folder == hooks.parent or not is_strict):
                names.remove("hooks")
                subfolders[:] = [subfolder for subfolder in subfolders if subfolder != "hooks"]
            _check_files(folder, names, spares_locks)
            if {"commondir", "HEAD"} <= names:
                git_dirs.append(_pointed_to(folder / "commondir"))
            if {"objects", "refs"} <= names:
                # git takes a file in one of these for a remote, even if its name is an address.
                if is_strict and any((*folder.glob("remotes/*"), *folder.glob("branches/*"))):
                    raise Damaged(f"{folder} names a remote outside its configuration")
                yield folder
            may_borrow_any = not is_strict and folder != checkout / ".git/objects/info"
            if folder.name == "info" and "alternates" in files and not may_borrow_any:
                lender = os.fsdecode((folder / "alternates").read_bytes()).rstrip("\n")
                if re.fullmatch(r"/[^\n\0]*/objects", lender) and Path(lender).is_relative_to(
                    checkout
                ):
                    git_dirs.append(Path(lender).parent)  # A build may clone its own checkout.
                elif lender not in ("", str(borrowable_objects(checkout))):
                    raise Damaged(f"{folder}/alternates names another repository")


def _check_files(folder: Path, names: set[str], spares_locks: bool) -> None:
    for entry in list(os.scandir(folder)):
        if entry.name in names and not entry.is_dir(follow_symlinks=False):
            if entry.is_symlink() or (not entry.is_file() and Path(entry).is_fifo()):
                raise Damaged(f"{entry.path} is not an ordinary file")
            if entry.name.endswith(".lock") and not spares_locks:
                os.unlink(entry)


def _safe_settings(checkout: Path) -> dict[str, str]:
    """Return what a minimal configuration must say against the user's own."""
    safe = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "gc.auto": "0"}
    safe["maintenance.auto"] = "false"
    # git-lfs runs in the mirror, so that it never reads the checkout's .lfsconfig.
    mirror = shlex.quote(str(checkout.with_name(MIRROR) / ".git"))
    storage = '"lfs.storage=$(cd "$(git rev-parse --git-common-dir)" && pwd)/lfs"'
    for key in settings(NO_REPOSITORY, r"^filter\."):
        section = key.rpartition(".")[0]
        if section == "filter.lfs":
            safe["filter.lfs.process"] = f"git --git-dir={mirror} -c {storage} lfs filter-process"
        elif was_sandboxed(checkout):  # The checkout's attributes could name any of these.
            safe |= {f"{section}.{name}": "" for name in ("clean", "smudge", "process", "required")}
    return safe


def _set_config_aside(repository: Path, ours: dict[str, str]) -> None:
    config, aside = repository / "config", repository / SET_ASIDE
    try:
        if not aside.exists():
            config.touch()
            config.rename(aside)
        kept = settings(NO_REPOSITORY, _KEPT_SETTINGS, "--file", str(aside))
        config.unlink(missing_ok=True)
    except (GitError, IsADirectoryError) as error:
        raise Damaged(error) from None
    lines = []
    for key, value in (kept | ours).items():
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        heading = f"{section} {_quoted(subsection)}" if subsection else section
        lines.append(f"[{heading}]\n{name} = {_quoted(value)}\n")
    config.write_bytes(os.fsencode("".join(lines)))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

"""Running git, even in a checkout whose hooks and configuration an agent has written.

A repository's configuration can make git run programs in too many ways to override them one by
one. So while our commands run, each configuration file in the checkout is set aside, and a minimal
one stands in its place.
"""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SET_ASIDE = "config.agent"
_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.alternateRefsCommand=true",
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


class GitError(Exception):
    """Its text is git's own."""


class Damaged(GitError):
    """A checkout is not one that our commands can safely run in."""


def git(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    locks: Collection[int] = (),
    may_refuse: bool = False,
) -> str:
    """Run git on the repository in `folder/.git`, and return its output.

    git inherits `locks`, so that they last as long as it does. With `may_refuse`, git's answer
    that there is no such thing is no error, and gives an empty string.
    """
    overrides = [word for override in _OVERRIDES for word in ("-c", override)]
    environment = {name: value for name, value in os.environ.items() if name not in _PLACES}
    done = subprocess.run(
        ["git", "--git-dir=.git", *overrides, *arguments],
        cwd=folder,
        env={**environment, "GIT_TERMINAL_PROMPT": "0"},
        input=os.fsencode(stdin),
        capture_output=True,
        pass_fds=locks,
    )
    if done.returncode in _NO_SUCH_THING and may_refuse:
        return ""
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip() or f"git {arguments[0]} failed")
    return os.fsdecode(done.stdout).removesuffix("\n")


def records(output: str) -> list[str]:
    """Split the output of a command that was given `-z`."""
    return output.split("\0")[:-1]


def configure(file: Path, *arguments: str) -> str:
    """Run `git config` on one file. It reads no other, and follows no includes."""
    return git(Path("/"), "config", "--file", str(file), *arguments, may_refuse=True)


def delete(folder: Path) -> None:
    """Delete a folder if it exists, although a build may have made parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        subprocess.run(["chmod", "-R", "u+rwX", "--", folder], check=False)
        shutil.rmtree(folder)


@contextmanager
def disarmed(checkout: Path) -> Iterator[list[Path]]:
    """Make a checkout safe for `git`, and give all its work trees, the outermost first.

    The caller holds the checkout's lock, so the lock files of a killed git are removed too. If we
    are killed ourselves, the next call finds the files that were set aside, and puts them back.
    """
    git_dirs = dict(_work_trees(checkout))
    if checkout not in git_dirs:
        raise Damaged("it is no longer a git repository")
    repositories = {found for path in git_dirs.values() for found in _inspect(checkout, path)}
    try:
        for repository in repositories:
            _set_config_aside(repository)
        yield list(git_dirs)
    finally:
        for repository in repositories:
            with suppress(FileNotFoundError):
                (repository / SET_ASIDE).replace(repository / "config")


def _work_trees(checkout: Path) -> Iterator[tuple[Path, Path]]:
    """Each folder with a repository of its own, such as a submodule, and where that is kept."""
    for folder, subfolders, files in os.walk(checkout):
        if ".git" in subfolders or ".git" in files:
            subfolders[:] = [name for name in subfolders if name != ".git"]
            git_dir = Path(folder, ".git")
            git_dir = _pointed_to(git_dir) if git_dir.is_file() else git_dir
            if os.path.lexists(git_dir / "HEAD"):
                yield Path(folder), git_dir


def _pointed_to(file: Path) -> Path:
    text = os.fsdecode(file.read_bytes()).partition("\0")[0]
    return file.parent / text.removeprefix("gitdir: ").rstrip("\r\n")


def _inspect(checkout: Path, git_dir: Path) -> Iterator[Path]:
    """Yield each folder from which git could read a configuration. None may lead outside."""
    pending, visited = [git_dir], set()
    while pending:
        root = Path(os.path.realpath(pending.pop()))
        if not (root.is_relative_to(checkout) and ".git" in root.relative_to(checkout).parts):
            raise Damaged(f"one of its repositories is kept elsewhere, in {root}")
        for folder, subfolders, files in os.walk(root) if root not in visited else ():
            names = {*subfolders, *files}
            for path in (Path(folder, name) for name in names):
                if (path.is_symlink() or path.is_fifo()) and "hooks" not in path.parts[-2:]:
                    raise Damaged(f"{path} is not an ordinary file")
                if path.suffix == ".lock" and path.is_file():
                    path.unlink()
            if {"commondir", "HEAD"} <= names:
                pending.append(_pointed_to(Path(folder, "commondir")))
            if {"objects", "refs"} <= names:
                yield Path(folder)
        visited.add(root)


def _set_config_aside(repository: Path) -> None:
    config, aside = repository / "config", repository / SET_ASIDE
    if not aside.exists():
        config.touch()
        config.rename(aside)
    try:
        settings = records(configure(aside, "-z", "--get-regexp", _KEPT_SETTINGS))
    except GitError as error:
        raise Damaged(error) from None
    lines = []
    for setting in settings:
        key, _, value = setting.partition("\n")
        section, _, name = key.rpartition(".")
        quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'[{section}]\n{name} = "{quoted}"\n')
    config.unlink(missing_ok=True)
    config.write_bytes(os.fsencode("".join(lines)))

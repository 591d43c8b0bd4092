"""Draw docs/status.svg from the real `status` screen: `python -m tests.screenshot`."""

import re
import tempfile
from html import escape
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.github import Server
from tests.support.scene import morning, track
from tests.support.terminal import Terminal

COLUMNS, LINES = 100, 36
CELL, ROW, MARGIN = 8.4, 19, 18
PLAIN = 'fill="#c9d1d9"'
STYLES = {
    "1": 'fill="#ffffff" font-weight="bold"',
    "2": 'fill="#8b949e"',
    "31": 'fill="#ff7b72"',
    "32": 'fill="#56d364"',
    "33": 'fill="#e3b341"',
}


def _cells(line, y):
    """Each cell is placed by itself, so the columns line up in any font."""
    column, style = 0, PLAIN
    for code, text in re.findall(r"\x1b\[(\d+)m|([^\x1b]+)", line):
        style = STYLES.get(code, PLAIN) if code else style
        for cell in re.finditer(r"\S+(?: \S+)*", text):
            place = f'x="{MARGIN + (column + cell.start()) * CELL:.1f}" y="{y}"'
            yield f"<text {place} {style}>{escape(cell[0])}</text>"
        column += len(text)


def svg(screen):
    lines = ["\x1b[2m$\x1b[0m minerctl status", *screen.splitlines()]
    width, height = round(COLUMNS * CELL + 2 * MARGIN), len(lines) * ROW + 2 * MARGIN
    rows = ["".join(_cells(line, MARGIN + ROW * n + 14)) for n, line in enumerate(lines)]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-size="14" '
            "font-family=\"Menlo, Consolas, 'DejaVu Sans Mono', monospace\">",
            "<title>minerctl status, with a stand-in for GitHub</title>",
            f'<rect width="{width}" height="{height}" rx="8" fill="#0d1117"/>',
            *filter(None, rows),
            "</svg>\n",
        ]
    )


def main():
    with tempfile.TemporaryDirectory(prefix="minerd-") as root, Server() as github:
        daemon = Daemon(Path(root), github.url)
        try:
            track(morning(daemon, github, agents=4, pulls=8), github)
            screen = Terminal(daemon, "status", columns=COLUMNS, lines=LINES).finished()
            screen = screen.replace(github.url, "https://github.com")  # The port differs each run.
        finally:
            daemon.clean_up()
    target = Path(__file__).parent.parent / "docs/status.svg"
    target.write_text(svg(screen))
    print(target)


if __name__ == "__main__":
    main()

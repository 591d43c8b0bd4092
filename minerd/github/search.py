"""The token's own open pull requests."""

from urllib.parse import urlencode

from minerctl import refs
from minerd.github import models
from minerd.github.client import Session
from minerd.github.errors import BadToken, Refused, Unreachable
from minerd.github.pages import Reader

MOST_RESULTS = 1000


async def _login(session: Session) -> str:
    try:
        login = await session.login()
    except Refused as error:
        if error.status == 403 and "integration" in error.said:
            raise Refused(
                403,
                "--mine needs a user's token, and this is an app's, which has no pull requests "
                "of its own; watch them by name, or give the daemon a personal token",
            ) from None
        raise
    if login is None:
        raise BadToken(
            "--mine needs a token; set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon, "
            "or run `gh auth login`"
        )
    return login


async def own_open_pulls(session: Session) -> tuple[list[tuple[str, int]], bool]:
    """Those found, and whether GitHub has more than its search will give."""
    query = urlencode({"q": f"is:pr is:open author:{await _login(session)}"})
    reader = Reader(session, {})
    url = f"{session.github.api_url}/search/issues?{query}"
    results = await reader.every(url, models.Search, MOST_RESULTS)
    if reader.incomplete and not results:
        raise Unreachable("GitHub's search timed out; try again later")
    pulls = []
    for found in results:
        try:
            if found.repository_url:
                repo = refs.parse_repo("/".join(found.repository_url.split("/")[-2:]))
                pulls.append((repo, refs.parse_number(str(found.number))))
            else:
                pulls.append(refs.parse_ref(found.html_url or ""))
        except ValueError:
            continue
    return pulls, reader.short and len(results) >= MOST_RESULTS

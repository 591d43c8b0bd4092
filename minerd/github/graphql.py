"""Asking GitHub's GraphQL API. Only queries are sent, and names travel as variables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from minerd.github.client import GitHub, Session, quoted
from minerd.github.decoding import decode
from minerd.github.errors import BadToken, Refused, TimedOut, Unreachable
from minerd.github.line import Priority
from minerd.github.quota import Resource

T = TypeVar("T")
MOST_NODES = 100
_FEWEST_NODES = 5
_SUCCESSES_TO_GROW = 10
_REFUSED_FOR_MS = 15 * 60_000
_TOO_HEAVY = ("RESOURCE_LIMITS_EXCEEDED", "MAX_NODE_LIMIT_EXCEEDED")

QUERIES: list[str] = []
"""Every query that can be sent, for the test against GitHub's schema. A batch is here at two."""


class Shape(Struct, rename="camel"):
    """The base of what a query gives. GitHub may leave any field null, so give each a default."""


class Actor(Shape):
    """Asked for as `{ login kind: __typename }`."""

    login: str = ""
    kind: str = ""

    @property
    def rest_login(self) -> str:
        return f"{self.login}[bot]" if self.kind == "Bot" else self.login


class PageInfo(Shape):
    has_next_page: bool = False
    end_cursor: str | None = None


class Problem(Struct):
    message: str = ""
    type: str | None = None
    path: list[str | int] | None = None


class Answer(NamedTuple, Generic[T]):
    data: T
    problems: list[Problem]
    """Why parts of `data` are null."""


class TooHeavy(TimedOut):
    """GitHub gave up on a query. A smaller one may do."""


def is_available(github: GitHub, priority: Priority) -> bool:
    """Whether a query could go now, for work that would rather do without than wait."""
    allowance = github.account.of[Resource.GRAPHQL]
    wait = allowance.delay(Priority.URGENT if priority is Priority.PERSON else priority)
    refused_at = github.account.graphql_refused_at
    refused = refused_at is not None and github.clock.uptime() - refused_at < _REFUSED_FOR_MS
    return github.last_token.value is not None and wait <= 0 and not refused


def _endpoint(api_url: str) -> str:
    return f"{api_url.removesuffix('/v3')}/graphql"


async def _ask(
    session: Session, text: str, variables: Mapping[str, object], shape: Any, points: int
) -> Answer[Any]:
    github = session.github
    if (token := await github.token(session.priority)).value is None:
        raise BadToken("GraphQL needs a token; set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon")
    query = msgspec.json.encode({"query": text, "variables": variables})
    headers = {"Content-Type": "application/json"}
    try:
        response, body = await session.request(_endpoint(github.api_url), headers, query, points)
    except TimedOut as error:
        raise TooHeavy(error.detail) from None
    except Refused as error:
        if error.status in (502, 504):
            raise TooHeavy(error.detail) from None
        if error.status in (403, 404):
            github.account.graphql_refused_at = github.clock.uptime()
            raise Refused(
                error.status, f"{github.api_url} has no GraphQL for this token ({error.status})"
            ) from None
        raise
    github.account.graphql_refused_at = None
    envelope = decode(body, shape)
    problems = envelope.errors
    allowance = github.account.of[Resource.GRAPHQL]
    if any((p.type or "").startswith("RATE_LIMIT") or "rate limit" in p.message for p in problems):
        github.quota.note_refusal(github.account, Resource.GRAPHQL, response.headers)
        allowance.check_not_paused()
    allowance.note_success()
    if envelope.data is None:
        said = quoted(problems[0].message, token) if problems else "no data"
        heavy = any(p.type in _TOO_HEAVY or "timeout" in p.message for p in problems)
        raise (TooHeavy if heavy else Unreachable)(f"GraphQL answered with an error ({said})")
    return Answer(envelope.data, problems)


def _enveloped(shape: Any) -> type[Struct]:
    fields: list[Any] = [("data", shape | None, None), ("errors", list[Problem], [])]
    return msgspec.defstruct("Envelope", fields)


class Query(Generic[T]):
    """Make it when its module is imported, so that the schema's test finds it."""

    def __init__(self, text: str, shape: type[T], points: int = 1) -> None:
        if not text.lstrip().startswith("query"):
            raise ValueError("minerd only reads from GitHub")
        self._text, self._shape, self._points = text, _enveloped(shape), points
        QUERIES.append(text)

    async def ask(self, session: Session, **variables: object) -> Answer[T]:
        return await _ask(session, self._text, variables, self._shape, self._points)


class PullQuery(Generic[T]):
    """A query of one `repository { pullRequest }`, with $owner, $name, $number and $after."""

    def __init__(self, text: str, shape: Any, points: int = 1) -> None:
        pull: Any = shape | None
        holder: Any = msgspec.defstruct("Holder", [("pull_request", pull, None)], bases=(Shape,))
        data: Any = msgspec.defstruct("Data", [("repository", holder | None, None)])
        self._query: Query[Any] = Query(text, data, points)

    async def ask(self, session: Session, repo: str, number: int, after: str | None) -> T | None:
        """None if GitHub would not give it, or gave it only in part."""
        owner, _, name = repo.partition("/")
        data, problems = await self._query.ask(
            session, owner=owner, name=name, number=number, after=after
        )
        return None if problems or data.repository is None else data.repository.pull_request


class Batch(Generic[T]):
    """The same `fields` of many pull requests or issues, by node id or by repository and number.

    `connections` is how many of them `fields` fetches for one node, which sets the cost. One that
    GitHub would not give, or gave only in part, comes back as None.
    """

    def __init__(self, name: str, kind: str, fields: str, shape: Any, connections: int = 1) -> None:
        self._name, self._connections = name, connections
        self._field = kind[0].lower() + kind[1:]
        self._fragment = f"fragment Fields on {kind} {{ {' '.join(fields.split())} }}"
        self._by_id = f"query {name}($ids: [ID!]!) {{ nodes(ids: $ids) {{ ...Fields }} }}"
        nodes: Any = list[shape | None]
        self._nodes = _enveloped(msgspec.defstruct("Nodes", [("nodes", nodes, [])]))
        holder: Any = msgspec.defstruct("Holder", [("found", shape | None, None)])
        self._holders = _enveloped(dict[str, holder | None])
        QUERIES.extend(f"{text} {self._fragment}" for text in (self._by_id, self._by_number(2)))

    def _by_number(self, count: int) -> str:
        declared = (f"$o{n}: String!, $r{n}: String!, $n{n}: Int!" for n in range(count))
        asked = (
            f"a{n}: repository(owner: $o{n}, name: $r{n}) "
            f"{{ found: {self._field}(number: $n{n}) {{ ...Fields }} }}"
            for n in range(count)
        )
        return f"query {self._name}ByNumber({', '.join(declared)}) {{ {' '.join(asked)} }}"

    async def _ask(
        self, session: Session, text: str, variables: Mapping[str, object], shape: Any, count: int
    ) -> Answer[Any]:
        points = max(math.floor(count * self._connections / 100 + 0.5), 1)
        answer = await _ask(session, f"{text} {self._fragment}", variables, shape, points)
        if count > _FEWEST_NODES and any(p.type in _TOO_HEAVY for p in answer.problems):
            raise TooHeavy("GraphQL gave only a part of a large query")
        return answer

    async def by_id(self, session: Session, ids: Sequence[str]) -> list[T | None]:
        data, problems = await self._ask(session, self._by_id, {"ids": ids}, self._nodes, len(ids))
        if len(data.nodes) != len(ids):
            raise Unreachable("GraphQL did not answer for every node that was asked for")
        spoilt = {p.path[1] for p in problems if p.path and len(p.path) > 1}
        return [None if n in spoilt else node for n, node in enumerate(data.nodes)]

    async def by_number(self, session: Session, named: Sequence[tuple[str, int]]) -> list[T | None]:
        variables: dict[str, object] = {}
        for n, (repo, number) in enumerate(named):
            owner, _, name = repo.partition("/")
            variables |= {f"o{n}": owner, f"r{n}": name, f"n{n}": number}
        text = self._by_number(len(named))
        data, problems = await self._ask(session, text, variables, self._holders, len(named))
        spoilt = {p.path[0] for p in problems if p.path}
        holders = (None if f"a{n}" in spoilt else data.get(f"a{n}") for n in range(len(named)))
        return [holder and holder.found for holder in holders]


class BatchSize:
    """Halves when GitHub gives up on a batch, and creeps back while it does not."""

    def __init__(self, most: int = MOST_NODES) -> None:
        self.now = self._most = most
        self._successes = 0

    def shrink(self, tried: int) -> None:
        self.now, self._successes = max(min(tried, self.now) // 2, _FEWEST_NODES), 0

    def note_success(self) -> None:
        self._successes += 1
        if self._successes % _SUCCESSES_TO_GROW == 0:
            self.now = min(self.now + max(self.now // 10, 1), self._most)

"""Sending GraphQL queries. No mutation is ever sent, and names travel only as variables."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from minerd.github.client import GitHub, Session, quoted
from minerd.github.decoding import decode
from minerd.github.errors import (
    BadToken,
    QueryRejected,
    QueryTooLarge,
    Refused,
    TimedOut,
    Unreachable,
)
from minerd.github.quota import Resource
from minerd.github.slots import Priority

T = TypeVar("T")
MAX_NODES = 100
_MIN_NODES = 5
_SUCCESSES_TO_GROW = 10
_REFUSED_FOR_MS = 15 * 60_000
_TOO_LARGE_ERRORS = ("RESOURCE_LIMITS_EXCEEDED", "MAX_NODE_LIMIT_EXCEEDED")

QUERIES: list[str] = []
"""Every query that minerd can send, which a test validates against GitHub's schema."""


class Shape(Struct, rename="camel"):
    """The base class of query results. GitHub may leave any field null."""


class QueryError(Struct):
    message: str = ""
    type: str | None = None
    path: list[str | int] | None = None


class Answer(NamedTuple, Generic[T]):
    data: T
    errors: list[QueryError]
    """The reasons why parts of `data` are null."""


def is_available(github: GitHub, priority: Priority) -> bool:
    """Whether a query can be sent now. A caller that cannot wait uses REST otherwise."""
    budget = github.account.budgets[Resource.GRAPHQL]
    wait = budget.delay(Priority.URGENT if priority is Priority.PERSON else priority)
    refused_at = github.account.graphql_refused_at
    refused = refused_at is not None and github.clock.uptime() - refused_at < _REFUSED_FOR_MS
    return github.last_token.value is not None and wait <= 0 and not refused


async def _send(
    session: Session, text: str, variables: Mapping[str, object], shape: Any, points: int
) -> Answer[Any]:
    github = session.github
    if (token := await github.token(session.priority)).value is None:
        raise BadToken("GraphQL needs a token; set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon")
    query = msgspec.json.encode({"query": text, "variables": variables})
    url = f"{github.api_url.removesuffix('/v3')}/graphql"
    headers = {"Content-Type": "application/json"}
    try:
        response, body = await session.request(url, headers, query, points)
    except TimedOut as error:
        raise QueryTooLarge(error.detail) from None
    except Refused as error:
        if error.status in (502, 504):
            raise QueryTooLarge(error.detail) from None
        if error.status in (403, 404):
            github.account.graphql_refused_at = github.clock.uptime()
            raise Refused(
                error.status, f"{github.api_url} has no GraphQL for this token ({error.status})"
            ) from None
        raise
    github.account.graphql_refused_at = None
    envelope = decode(body, shape)
    errors = envelope.errors
    budget = github.account.budgets[Resource.GRAPHQL]
    if any(
        (error.type or "").startswith("RATE_LIMIT") or "rate limit" in error.message
        for error in errors
    ):
        github.quota.note_refusal(github.account, Resource.GRAPHQL, response.headers)
        budget.check_not_paused()
    budget.note_success()
    if envelope.data is None:
        message = quoted(errors[0].message, token) if errors else "no data"
        too_large = any(
            error.type in _TOO_LARGE_ERRORS or "timeout" in error.message for error in errors
        )
        detail = f"GraphQL answered with an error ({message})"
        if too_large:
            raise QueryTooLarge(detail)
        raise QueryRejected(detail, " ".join(error.message for error in errors))
    return Answer(envelope.data, errors)


def _enveloped(shape: Any) -> type[Struct]:
    fields: list[Any] = [("data", shape | None, None), ("errors", list[QueryError], [])]
    return msgspec.defstruct("Envelope", fields)


class Query(Generic[T]):
    """One query. Create it at module level, so that the schema test finds it in `QUERIES`."""

    def __init__(self, text: str, shape: type[T]) -> None:
        if not text.lstrip().startswith("query"):
            raise ValueError("the daemon only reads from GitHub")
        self._text, self._shape = text, _enveloped(shape)
        QUERIES.append(text)

    async def send(
        self, session: Session, variables: Mapping[str, object], points: int = 1
    ) -> Answer[T]:
        return await _send(session, self._text, variables, self._shape, points)


class Batch(Generic[T]):
    """A query for the same `fields` of many pull requests or issues.

    `connections` is the number of GraphQL connections in `fields`, which sets the cost in points. A
    node that GitHub withholds, or gives only in part, is returned as None.

    `recent` holds more fields, which an older Enterprise Server may lack. One that the server has
    rejected is left out from then on.
    """

    def __init__(
        self,
        name: str,
        kind: str,
        fields: str,
        shape: Any,
        connections: int = 1,
        recent: Sequence[str] = (),
    ) -> None:
        self._name, self._kind, self._connections = name, kind, connections
        self._field = kind[0].lower() + kind[1:]
        self._fields = " ".join(fields.split())
        self._recent = {selection.split()[0]: selection for selection in recent}
        self._by_id = f"query {name}($ids: [ID!]!) {{ nodes(ids: $ids) {{ ...Fields }} }}"
        nodes: Any = list[shape | None]
        self._nodes = _enveloped(msgspec.defstruct("Nodes", [("nodes", nodes, [])]))
        holder: Any = msgspec.defstruct("Holder", [("found", shape | None, None)])
        self._holders = _enveloped(dict[str, holder | None])
        QUERIES.extend(f"{text} {self._fragment()}" for text in (self._by_id, self._by_number(2)))

    def _fragment(self, without: Collection[str] = ()) -> str:
        recent = (selection for name, selection in self._recent.items() if name not in without)
        return f"fragment Fields on {self._kind} {{ {' '.join((self._fields, *recent))} }}"

    def _by_number(self, count: int) -> str:
        declared = (f"$o{n}: String!, $r{n}: String!, $n{n}: Int!" for n in range(count))
        asked = (
            f"a{n}: repository(owner: $o{n}, name: $r{n}) "
            f"{{ found: {self._field}(number: $n{n}) {{ ...Fields }} }}"
            for n in range(count)
        )
        return f"query {self._name}ByNumber({', '.join(declared)}) {{ {' '.join(asked)} }}"

    async def _send(
        self, session: Session, text: str, variables: Mapping[str, object], shape: Any, count: int
    ) -> Answer[Any]:
        points = max(math.floor(count * self._connections / 100 + 0.5), 1)
        lacking = session.github.lacking_fields
        try:
            answer = await _send(
                session, f"{text} {self._fragment(lacking)}", variables, shape, points
            )
        except QueryRejected as error:
            named = {name for name in self._recent.keys() - lacking if name in error.messages}
            if not named:
                raise
            lacking |= named
            return await self._send(session, text, variables, shape, count)
        if count > _MIN_NODES and any(error.type in _TOO_LARGE_ERRORS for error in answer.errors):
            raise QueryTooLarge("GraphQL gave only a part of a large query")
        return answer

    async def by_id(self, session: Session, ids: Sequence[str]) -> list[T | None]:
        data, errors = await self._send(session, self._by_id, {"ids": ids}, self._nodes, len(ids))
        if len(data.nodes) != len(ids):
            raise Unreachable("GraphQL did not answer for every node that was asked for")
        failed = {error.path[1] for error in errors if error.path and len(error.path) > 1}
        return [None if n in failed else node for n, node in enumerate(data.nodes)]

    async def by_number(self, session: Session, named: Sequence[tuple[str, int]]) -> list[T | None]:
        variables: dict[str, object] = {}
        for n, (repo, number) in enumerate(named):
            owner, _, name = repo.partition("/")
            variables |= {f"o{n}": owner, f"r{n}": name, f"n{n}": number}
        text = self._by_number(len(named))
        data, errors = await self._send(session, text, variables, self._holders, len(named))
        failed = {error.path[0] for error in errors if error.path}
        holders = (None if f"a{n}" in failed else data.get(f"a{n}") for n in range(len(named)))
        return [holder and holder.found for holder in holders]


class BatchSize:
    """A batch size that halves when GitHub gives up on a query, and slowly grows back."""

    def __init__(self, maximum: int = MAX_NODES) -> None:
        self.current = self._maximum = maximum
        self._successes = 0

    @contextmanager
    def adapting(self, count: int) -> Iterator[None]:
        """Adjust the size by the outcome of the block, which sends a batch of `count` nodes."""
        try:
            yield
        except QueryTooLarge:
            self.current, self._successes = max(min(count, self.current) // 2, _MIN_NODES), 0
            raise
        self._successes += 1
        if self._successes % _SUCCESSES_TO_GROW == 0:
            self.current = min(self.current + max(self.current // 10, 1), self._maximum)

"""Executing a query with graphql-core, and what it costs in points and in time."""

import math
from functools import cache
from typing import NamedTuple

import graphql
from graphql import FieldNode, FragmentDefinitionNode, GraphQLError, InlineFragmentNode

CALL_SECONDS = 0.3
OBJECT_SECONDS, CONNECTION_SECONDS, MERGEABLE_SECONDS = 0.01, 0.015, 0.035
"""These times are per pull request or issue. They are assumed, as GitHub publishes none."""
_TYPES = []
_RESOLVERS = {}
_FINDERS = []


class Cost(NamedTuple):
    points: int
    seconds: float


def extend(types):
    """Add SDL to the stand-in's schema. A test checks the result against GitHub's real schema."""
    _TYPES.append(types)
    schema.cache_clear()
    prepare.cache_clear()


def resolver(*names):
    """Resolve `Type.field` as `function(source, github, **arguments)`.

    Any other field is looked up in its source, a dict. For an interface or a union, the source
    has a `typename`.
    """

    def register(function):
        _RESOLVERS.update(dict.fromkeys(names, function))
        return function

    return register


def node_finder(function):
    """`function(github, id)` gives the object with that node id, or None."""
    _FINDERS.append(function)
    return function


def not_found(what):
    return GraphQLError(f"Could not resolve to {what}.", extensions={"type": "NOT_FOUND"})


def connection(items, first=None, last=None, after=None):
    size = first or last
    if not 1 <= (size or 0) <= 100:
        raise GraphQLError("You must provide a `first` or `last` value between 1 and 100.")
    start = int(after or 0) if first else max(len(items) - size, 0)
    end = min(start + size, len(items))
    info = {"hasNextPage": end < len(items), "hasPreviousPage": start > 0, "endCursor": str(end)}
    return {"nodes": items[start:end], "totalCount": len(items), "pageInfo": info}


@cache
def schema():
    return graphql.build_schema("\n".join(_TYPES))


@cache
def prepare(text):
    document = graphql.parse(text)
    return document, graphql.validate(schema(), document)


def _resolve(source, info, **arguments):
    if function := _RESOLVERS.get(f"{info.parent_type.name}.{info.field_name}"):
        return function(source, info.context, **arguments)
    return source[info.field_name]


def _type_of(source, *_):
    return source["typename"] if isinstance(source, dict) else source.typename


def execute(github, text, variables):
    document, errors = prepare(text)
    result = graphql.ExecutionResult(None, errors)
    if not errors:
        result = graphql.execute_sync(
            schema(),
            document,
            context_value=github,
            variable_values=variables,
            field_resolver=_resolve,
            type_resolver=_type_of,
        )
    problems = []
    for error in result.errors or ():
        if not isinstance(error.original_error, GraphQLError | None):
            raise error.original_error  # This is a bug in the stand-in, not a simulated error.
        problems.append({"message": error.message, "path": error.path, **(error.extensions or {})})
    return {"data": result.data} | ({"errors": problems} if problems else {})


def _arguments(node, variables):
    return {
        argument.name.value: graphql.value_from_ast_untyped(argument.value, variables)
        for argument in node.arguments or ()
    }


def cost(text, variables):
    """Count points as GitHub documents: connection fetches, assuming full pages, divided by 100."""
    document, _ = prepare(text)
    fragments = {d.name.value: d for d in document.definitions if type(d) is FragmentDefinitionNode}
    fetches, seconds = 0, CALL_SECONDS

    def walk(node, objects, fullest):
        nonlocal fetches, seconds
        for child in node.selection_set.selections if node.selection_set else ():
            if not isinstance(child, FieldNode):
                inline = isinstance(child, InlineFragmentNode)
                walk(child if inline else fragments[child.name.value], objects, fullest)
                continue
            includes = [d for d in child.directives or () if d.name.value == "include"]
            if not all(_arguments(directive, variables)["if"] for directive in includes):
                continue
            given = _arguments(child, variables)
            count, size = len(given.get("ids", "1")), given.get("first") or given.get("last")
            if size:
                fetches += fullest
                seconds += objects * CONNECTION_SECONDS
            elif "ids" in given or "number" in given:
                seconds += objects * count * OBJECT_SECONDS
            elif child.name.value == "mergeable":
                seconds += objects * MERGEABLE_SECONDS
            walk(child, objects * count, fullest * count * (size or 1))

    walk(document.definitions[0], 1, 1)
    return Cost(max(math.floor(fetches / 100 + 0.5), 1), seconds)


extend("""
scalar DateTime
scalar GitObjectID
scalar URI
interface Node { id: ID! }
interface Actor { login: String! }
type User implements Actor { login: String! }
type Bot implements Actor { login: String! }
type PageInfo { hasNextPage: Boolean! hasPreviousPage: Boolean! endCursor: String }
type Repository { nameWithOwner: String! }
type Query {
  nodes(ids: [ID!]!): [Node]!
  repository(owner: String!, name: String!): Repository
}
""")


def actor(user):
    """GraphQL's form of a REST user."""
    return user and {"typename": user["type"], "login": user["login"].removesuffix("[bot]")}


@resolver("Query.nodes")
def _nodes(_, github, ids):
    if len(ids) > 100:
        raise GraphQLError("You may not provide more than 100 node ids.")
    found = (next(filter(None, (find(github, id) for find in _FINDERS)), None) for id in ids)
    return [
        node if node and id not in github.hidden else not_found(f"a node with the id '{id}'")
        for id, node in zip(ids, found, strict=True)
    ]


@resolver("Query.repository")
def _repository(_, github, owner, name):
    repo = f"{owner}/{name}".lower()
    return {"nameWithOwner": github.renamed.get(repo, repo)}

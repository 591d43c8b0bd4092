"""Every query that minerd can send, and the stand-in, held to GitHub's real schema."""

import importlib
import pkgutil

import graphql
import pytest

import minerd
from minerd.github.graphql import QUERIES, Query
from tests.support.github import graph


@pytest.fixture
def queries():
    for module in pkgutil.walk_packages(minerd.__path__, "minerd."):
        if module.name.split(".")[1] not in ("__main__", "mcp"):
            importlib.import_module(module.name)
    assert len(QUERIES) >= 5
    return [graphql.parse(text) for text in QUERIES]


def test_only_queries_are_sent(queries):
    definitions = [one for query in queries for one in query.definitions]
    operations = {getattr(one, "operation", None) for one in definitions}
    assert operations == {graphql.OperationType.QUERY, None}
    with pytest.raises(ValueError, match="only reads"):
        Query("mutation { closeIssue }", dict)


@pytest.mark.slow
def test_every_query_and_the_stand_in_agree_with_the_real_schema(queries, test_data):
    text = (test_data / "github-schema" / "schema.graphql").read_text()
    real = graphql.build_schema(text, assume_valid=True, no_location=True)
    for query in queries:
        assert graphql.validate(real, query) == []
    assert graphql.validate(real, graphql.parse("{ viewer { noSuchField } }"))
    for name, kind in graph.schema().type_map.items():
        theirs = real.type_map[name]
        assert set(getattr(kind, "values", ())) <= set(getattr(theirs, "values", ())), name
        for field, ours in getattr(kind, "fields", {}).items():
            assert str(ours.type) == str(theirs.fields[field].type), f"{name}.{field}"


def test_the_stand_in_charges_points_as_github_documents(queries):
    threads = "reviewThreads(first: 50) { nodes { comments(last: 20) { totalCount } } }"
    text = f"query Q($ids: [ID!]!) {{ nodes(ids: $ids) {{ ... on PullRequest {{ {threads} }} }} }}"
    assert graph.cost(text, {"ids": ["a"] * 100}).points == (100 + 100 * 50) // 100
    sweep = next(text for text in QUERIES if text.startswith("query ChangeProbes("))
    assert graph.cost(sweep, {"ids": ["a"] * 100}) == (1, pytest.approx(2.8))

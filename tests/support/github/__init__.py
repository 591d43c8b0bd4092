"""A stand-in for GitHub. Its replies are synthetic, with paging, ETags, quota and GraphQL.

Another file adds to it with `rest.route`, `graph.extend`, `graph.resolver` and `StandIn.part`.
"""

from tests.support.github import pull_graph, pull_routes, words
from tests.support.github.pulls import Pull, check, comment, review, status, thread, workflow
from tests.support.github.server import Server
from tests.support.github.stand_in import LOGIN, StandIn

__all__ = [
    "LOGIN",
    "Pull",
    "Server",
    "StandIn",
    "check",
    "comment",
    "pull_graph",
    "pull_routes",
    "review",
    "status",
    "thread",
    "words",
    "workflow",
]

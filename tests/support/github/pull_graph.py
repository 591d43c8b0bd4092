"""GraphQL's view of pull requests."""

from collections import Counter

from tests.support.github.graph import actor, connection, extend, node_finder, not_found, resolver
from tests.support.github.stand_in import LOGIN

extend("""
enum PullRequestState { OPEN CLOSED MERGED }
enum PullRequestReviewDecision { APPROVED CHANGES_REQUESTED REVIEW_REQUIRED }
enum PullRequestReviewState { APPROVED CHANGES_REQUESTED COMMENTED DISMISSED PENDING }
enum MergeableState { CONFLICTING MERGEABLE UNKNOWN }
enum MergeStateStatus { BEHIND BLOCKED CLEAN DIRTY DRAFT HAS_HOOKS UNKNOWN UNSTABLE }
enum StatusState { ERROR EXPECTED FAILURE PENDING SUCCESS }
enum CheckRunState {
  ACTION_REQUIRED CANCELLED COMPLETED FAILURE IN_PROGRESS NEUTRAL PENDING QUEUED SKIPPED STALE
  STARTUP_FAILURE SUCCESS TIMED_OUT WAITING
}
interface GitObject { oid: GitObjectID! }
type Commit implements GitObject { oid: GitObjectID! }
type Ref { target: GitObject }
type CheckRunStateCount { state: CheckRunState! count: Int! }
type StatusContextStateCount { state: StatusState! count: Int! }
type StatusCheckRollupContextConnection {
  checkRunCountsByState: [CheckRunStateCount!]
  statusContextCountsByState: [StatusContextStateCount!]
}
type StatusCheckRollup { contexts(first: Int, last: Int): StatusCheckRollupContextConnection! }
type PullRequestReview {
  author: Actor authorCanPushToRepository: Boolean! body: String!
  state: PullRequestReviewState! submittedAt: DateTime
}
type PullRequestReviewConnection { nodes: [PullRequestReview] totalCount: Int! pageInfo: PageInfo! }
type PullRequestReviewComment {
  id: ID! author: Actor body: String! createdAt: DateTime! viewerDidAuthor: Boolean!
  pullRequestReview: PullRequestReview
}
type PullRequestReviewCommentConnection {
  nodes: [PullRequestReviewComment] totalCount: Int! pageInfo: PageInfo!
}
type PullRequestReviewThread {
  id: ID! isResolved: Boolean! isOutdated: Boolean! path: String! line: Int
  comments(first: Int, last: Int, after: String): PullRequestReviewCommentConnection!
}
type PullRequestReviewThreadConnection {
  nodes: [PullRequestReviewThread] totalCount: Int! pageInfo: PageInfo!
}
type PullRequest implements Node {
  id: ID! number: Int! title: String! state: PullRequestState! author: Actor updatedAt: DateTime!
  repository: Repository! isDraft: Boolean! isInMergeQueue: Boolean!
  headRefOid: GitObjectID! headRefName: String! baseRef: Ref
  mergeable: MergeableState! mergeStateStatus: MergeStateStatus!
  reviewDecision: PullRequestReviewDecision
  statusCheckRollup: StatusCheckRollup
  latestOpinionatedReviews(first: Int, last: Int, after: String): PullRequestReviewConnection
  reviewThreads(first: Int, last: Int, after: String): PullRequestReviewThreadConnection!
}
extend type Repository { pullRequest(number: Int!): PullRequest }
""")


def pull_node(pull):
    """Return the object from which a `PullRequest` is resolved."""
    own = pull.own_fields()
    return {
        "typename": "PullRequest",
        "pull": pull,
        "id": pull.node_id,
        "number": pull.number,
        "title": own["title"],
        "state": "MERGED" if own["merged"] else own["state"].upper(),
        "author": actor(own["user"]),
        "updatedAt": own["updated_at"],
        "repository": {"nameWithOwner": pull.repo},
        "isDraft": own["draft"],
        "isInMergeQueue": pull.in_queue,
        "headRefOid": own["head"]["sha"],
        "headRefName": own["head"]["ref"],
        "baseRef": {"target": {"typename": "Commit", "oid": pull.base.sha}},
        "reviewDecision": pull.review_decision(),
    }


def review_node(github, raw):
    """Return the object from which a `PullRequestReview` is resolved, for a review or comment."""
    return {
        "raw": raw,
        "author": actor(raw["user"]),
        "authorCanPushToRepository": github.can_push(raw),
        "body": raw["body"],
        "state": raw.get("state", "COMMENTED"),
        "submittedAt": raw.get("submitted_at") or raw.get("created_at"),
    }


@node_finder
def _find(github, id):
    pull = github.nodes.get(id)
    return pull and pull_node(pull)


@resolver("Repository.pullRequest")
def _pull_request(repository, github, number):
    pull = github.pulls.get((repository["nameWithOwner"].lower(), number))
    if pull is None or pull.node_id in github.hidden:
        raise not_found(f"a PullRequest with the number of {number}")
    return pull_node(pull)


def _mergeability(node):
    if "mergeability" not in node:
        node["mergeability"] = node["pull"].mergeability()
    return node["mergeability"]


@resolver("PullRequest.mergeable")
def _mergeable(node, _):
    words = {True: "MERGEABLE", False: "CONFLICTING", None: "UNKNOWN"}
    return words[_mergeability(node)["mergeable"]]


@resolver("PullRequest.mergeStateStatus")
def _merge_state(node, _):
    return _mergeability(node)["mergeable_state"].upper()


def _counts(states):
    return [{"state": state.upper(), "count": count} for state, count in Counter(states).items()]


@resolver("PullRequest.statusCheckRollup")
def _rollup(node, _):
    """As on GitHub, the rollup counts superseded runs and omits a workflow that has no jobs."""
    pull = node["pull"]
    runs = _counts(result["conclusion"] or result["status"] for result in pull.checks)
    statuses = _counts(result["state"] for result in pull.statuses)
    contexts = {"checkRunCountsByState": runs, "statusContextCountsByState": statuses}
    return {"contexts": contexts} if runs or statuses else None


@resolver("PullRequest.latestOpinionatedReviews")
def _opinions(node, github, **paging):
    return connection(
        [review_node(github, review) for review in node["pull"].latest_reviews()], **paging
    )


@resolver("PullRequest.reviewThreads")
def _threads(node, _, **paging):
    threads = [
        {**raw, "id": f"PRRT_{raw['id']}", "isResolved": raw["resolved"]}
        | {"isOutdated": raw["outdated"]}
        for raw in node["pull"].threads
    ]
    return connection(threads, **paging)


@resolver("PullRequestReviewThread.comments")
def _comments(thread, github, **paging):
    comments = [
        {
            "raw": raw,
            "id": f"PRRC_{raw['id']}",
            "author": actor(raw["user"]),
            "body": raw["body"],
            "createdAt": raw["created_at"],
            "viewerDidAuthor": bool(raw["user"]) and raw["user"]["login"] == LOGIN,
            "pullRequestReview": review_node(github, raw),
        }
        for raw in thread["comments"]
    ]
    return connection(comments, **paging)

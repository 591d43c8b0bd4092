"""REST's routes for pull requests, their checks, and the rules of their base."""

from tests.support.github.pulls import ids, user
from tests.support.github.rest import route
from tests.support.github.stand_in import LOGIN


def _at_head(request, sha, part):
    base, pull = request.github.branch(request.repo), request.github.heads.get(sha)
    if sha == base.sha:
        return getattr(base, part, [])
    return getattr(pull, part) if pull and pull.sha == sha else []


@route("/user|/rate_limit")
def viewer(request):
    return 200, {}, user(LOGIN)


@route("~")
def repository(request):
    return 200, {}, {"private": request.github.branch(request.repo).private}


@route("/search/issues")
def search(request):
    if request.query["q"] != f"is:pr is:open author:{LOGIN}":
        return None
    github = request.github
    mine = [p for p in github.pulls.values() if p.mine and p.fields.get("state") != "closed"]
    items = [{"number": p.number, "repository_url": f"{github.url}/repos/{p.repo}"} for p in mine]
    return request.page("items", items, most=1000)


@route("~/pulls")
def recent_pulls(request):
    assert [request.query[key] for key in ("state", "sort", "direction")] == [
        "all",
        "updated",
        "desc",
    ]
    pulls = [pull for (repo, _), pull in request.github.pulls.items() if repo == request.repo]
    pulls.sort(key=lambda pull: pull.updated_at(), reverse=True)
    code, headers, page = request.page(None, pulls)
    churn = {"stars": next(ids)} if request.github.churn else {}
    return code, headers, [pull.own_fields() | churn for pull in page]


@route(r"~/pulls/(\d+)")
def pull(request, number):
    if found := request.github.pulls.get((request.repo, int(number))):
        return 200, {}, found.body() | ({"stars": next(ids)} if request.github.churn else {})
    return None


@route(r"~/pulls/(\d+)/reviews")
def reviews(request, number):
    if found := request.github.pulls.get((request.repo, int(number))):
        found.updated_at()
        return request.page(None, found.reviews)
    return None


@route(r"~/commits/(\w+)/check-runs")
def check_runs(request, sha):
    return request.page("check_runs", _at_head(request, sha, "checks"))


@route(r"~/commits/(\w+)/status")
def statuses(request, sha):
    return request.page("statuses", _at_head(request, sha, "statuses"))


@route("~/actions/runs")
def workflow_runs(request):
    return request.page("workflow_runs", _at_head(request, request.query["head_sha"], "workflows"))


@route("~/rules/branches/main")
def rulesets(request):
    base = request.github.branch(request.repo)
    checks = [{"context": name} for name in base.ruleset_checks]
    rules = {
        "required_status_checks": checks and {"required_status_checks": checks},
        "pull_request": base.approvals and {"required_approving_review_count": base.approvals},
        "merge_queue": base.merge_queue and {"merge_method": "MERGE"},
        "workflows": base.requires_workflows and {"workflows": [{"path": "policy.yml"}]},
    }
    return request.page(None, [{"type": t, "parameters": p} for t, p in rules.items() if p])


@route("~/branches/main")
def branch(request):
    base = request.github.branch(request.repo)
    names = base.classic_checks
    checks = {
        "enforcement_level": "non_admins" if names else "off",
        "contexts": names,
        "checks": [{"context": name, "app_id": None} for name in names],
    }
    is_protected = bool(names or base.classic_approvals)
    protection = {"enabled": is_protected, "required_status_checks": checks}
    return (
        200,
        {},
        {"commit": {"sha": base.sha}, "protected": is_protected, "protection": protection},
    )

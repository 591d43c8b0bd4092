"""What a branch requires, read from the two places that need no admin rights."""

from urllib.parse import quote

from msgspec import Struct, field

from minerd.github.errors import Refused
from minerd.github.models import Required, Rules
from minerd.github.pages import Page, PageReader


class _Named(Struct):
    context: str
    integration_id: int | None = None
    app_id: int | None = None

    def required(self) -> Required:
        app_id = self.integration_id or self.app_id or 0
        return Required(self.context, app_id if app_id > 0 else None)


class _Parameters(Struct):
    required_status_checks: list[_Named] = []
    required_approving_review_count: int = 0


class _Rule(Struct):
    type: str = ""
    parameters: _Parameters = field(default_factory=_Parameters)


class _Checks(Struct):
    enforcement_level: str | None = None
    contexts: list[str] = []
    checks: list[_Named] = []


class _Protection(Struct):
    enabled: bool | None = None
    required_status_checks: _Checks = field(default_factory=_Checks)


class _Branch(Struct):
    protected: bool | None = None
    protection: _Protection | None = None


class CachedRules(Struct):
    """A branch's rules, with the pages whose ETags make reading them again free."""

    rules: Rules
    at: int
    identity: str
    pages: dict[str, Page]


def is_unreadable(error: Refused) -> bool:
    return error.status in (403, 404)


async def read(reader: PageReader, repo_url: str, branch: str) -> Rules:
    name, rules = quote(branch), Rules(complete=True)
    try:
        async for rule in reader.items(f"{repo_url}/rules/branches/{name}", list[_Rule]):
            rules.checks += [named.required() for named in rule.parameters.required_status_checks]
            rules.approvals = max(rules.approvals, rule.parameters.required_approving_review_count)
            rules.may_queue |= rule.type == "merge_queue"
            rules.has_unnamed |= rule.type in ("workflows", "code_scanning")
    except Refused as error:
        if not is_unreadable(error):
            raise
        rules.complete = False
    try:
        details, _ = await reader.page(f"{repo_url}/branches/{name}", _Branch)
    except Refused as error:
        if not is_unreadable(error):
            raise
        details = _Branch()
    if details.protection is None:
        rules.complete &= details.protected is False
    elif details.protection.enabled is not False:
        rules.may_queue = True  # Classic protection does not show whether there is a merge queue.
        classic = details.protection.required_status_checks
        if classic.enforcement_level != "off":
            named = [check.required() for check in classic.checks]
            rules.checks += named or map(Required, classic.contexts)
    return rules

"""`report`."""

from minerd.overview.report import Report, Reports
from minerd.rpc.params import AnyRepo, Seconds
from minerd.rpc.registry import method


class ReportRangeParams(AnyRepo, kw_only=True):
    ago_seconds: Seconds = 86_400


@method("report")
async def report(reports: Reports, params: ReportRangeParams) -> Report:
    """The attempts and pull requests of the last day, issue by issue, and what they cost."""
    return await reports.report(params.filter(), round(params.ago_seconds * 1000))

"""Metrics, gathered when they are asked for."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import accumulate
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from minerctl.errors import printable
from minerd.admin.call_metrics import BUCKET_SECONDS, CallMetrics
from minerd.admin.service import Admin
from minerd.github import health
from minerd.sqlite import files
from minerd.sqlite.connection import Tx
from minerd.stores import gauges, leases, outbox
from minerd.stores.names import Filter
from minerd.stores.queue import pending, queue_items
from minerd.stores.queue.pending import State


class _Gathered(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def _labelled(
    family: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    help: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    metric = family(name, help, labels=[label])
    for key, value in values.items():
        # The library escapes newlines, but not the other characters that a terminal obeys.
        metric.add_metric(["\n".join(map(printable, str(key).split("\n")))], value)
    return metric


async def render(admin: Admin, scope: str | None) -> str:
    await admin.relay.try_drain()
    metrics: list[Metric] = []
    registry = CollectorRegistry()
    if scope != "ledger":
        metrics += await _queue(admin)
    if scope != "queue":
        counts = await admin.stores.events.read(gauges.events_by_type)
        name, help = "loopover_miner_events", "Events in the ledger."
        metrics.append(_labelled(CounterMetricFamily, name, help, "type", counts))
    if scope is None:
        metrics += [
            *_calls(admin.call_metrics),
            *await _stores(admin),
            *await _control(admin),
            *_github(admin),
        ]
        ProcessCollector(registry=registry)
    registry.register(_Gathered(metrics))
    return generate_latest(registry).decode()


async def _queue(admin: Admin) -> list[Metric]:
    now = admin.clock.now()
    totals, oldest = await admin.stores.queue.read(
        lambda tx: (queue_items.dashboard(tx, now), queue_items.oldest_lease_start(tx))
    )
    prefix = "loopover_miner_portfolio_queue"
    return [
        _labelled(GaugeMetricFamily, f"{prefix}_items", "Queue items.", "status", totals.by_status),
        GaugeMetricFamily(
            f"{prefix}_oldest_in_progress_lease_age_seconds",
            "How long the oldest item in progress has been held.",
            max(now - (oldest or now), 0) / 1000,
        ),
    ]


def _calls(counted: CallMetrics) -> list[Metric]:
    calls = CounterMetricFamily("minerd_rpc_calls", "Calls served.", labels=["method", "outcome"])
    for labels, count in counted.calls.items():
        calls.add_metric(labels, count)
    latency = HistogramMetricFamily(
        "minerd_rpc_duration_seconds",
        "Time to answer a call, any wait included.",
        labels=["method"],
    )
    bounds = [floatToGoString(bound) for bound in BUCKET_SECONDS]  # type: ignore[no-untyped-call]
    for method, counts in counted.buckets.items():
        latency.add_metric(
            [method], list(zip(bounds, accumulate(counts), strict=True)), counted.seconds[method]
        )
    return [
        calls,
        latency,
        GaugeMetricFamily("minerd_connections", "Open connections.", counted.connections),
    ]


async def _stores(admin: Admin) -> list[Metric]:
    runs, claims, queue, _ = stores = admin.stores
    by_store = {
        "leases": (
            "Live leases.",
            {s.schema.name: await s.read(leases.count) for s in (claims, queue)},
        ),
        "waiters": (
            "Callers waiting for a claim or an item.",
            {
                claims.schema.name: len(admin.coordinator.claim_waiters),
                queue.schema.name: len(admin.coordinator.item_waiters),
            },
        ),
        "relay_backlog": (
            "Changes not yet in the ledger.",
            {s.schema.name: await s.read(outbox.count) for s in (runs, claims, queue)},
        ),
        "store_bytes": ("Size of the file.", {s.schema.name: files.size(s.path) for s in stores}),
        "store_wal_bytes": (
            "Size of the write-ahead log.",
            {s.schema.name: files.size(Path(f"{s.writer.path}-wal")) for s in stores},
        ),
    }
    commits = {store.schema.name: store.writer.commits for store in stores}
    return [
        *(
            _labelled(GaugeMetricFamily, f"minerd_{name}", help, "store", values)
            for name, (help, values) in by_store.items()
        ),
        _labelled(
            CounterMetricFamily, "minerd_commits", "Commits with a change.", "store", commits
        ),
    ]


async def _control(admin: Admin) -> list[Metric]:
    def gather(tx: Tx) -> list[Metric]:
        sizes = pending.sizes(tx, Filter())
        waiting = {state.value: sizes[state] for state in (State.PARKED, State.DELAYED, State.HELD)}
        pauses, tracks, followed = gauges.totals(tx)
        gauge = partial(_labelled, GaugeMetricFamily)
        return [
            gauge("minerd_items_set_aside", "Queued items that are not served.", "reason", waiting),
            gauge("minerd_needs_you", "What waits for a person.", "kind", gauges.needs_by_kind(tx)),
            gauge("minerd_fleets", "Running `minerd work`s.", "state", gauges.fleets_by_state(tx)),
            GaugeMetricFamily("minerd_pauses", "Pauses in force.", pauses),
            GaugeMetricFamily("minerd_tracks", "Tracked repositories.", tracks),
            GaugeMetricFamily("minerd_followed_issues", "Unclosed issues followed.", followed),
        ]

    return await admin.stores.queue.read(gather)


def _github(admin: Admin) -> list[Metric]:
    figures, pulls = health.figures(admin.github), admin.pulls
    counter, gauge = partial(_labelled, CounterMetricFamily), GaugeMetricFamily
    left, limit = figures.remaining, figures.limit
    return [
        gauge("minerd_watched_prs", "Pull requests being watched.", len(pulls.watcher)),
        counter("minerd_polls", "Polls made.", "outcome", pulls.poller.polls),
        counter("minerd_github_requests", "Requests made.", "status", figures.replies),
        gauge("minerd_github_quota_remaining", "Requests left this hour.", left.get("core")),
        gauge("minerd_github_quota_limit", "Requests allowed an hour.", limit.get("core")),
        _labelled(
            gauge, "minerd_github_resource_remaining", "What is left of a quota.", "resource", left
        ),
        gauge("minerd_github_busy_seconds", "Response time, last minute.", figures.busy_seconds),
    ]

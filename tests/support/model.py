"""Claims and the queue as docs/leases.md tells them: one state, no files and no index.

A method takes a call's parameters. It gives an error's kind, or keys that the result must have;
a set stands for any one of its members.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.support.daemon import CLAIMS, QUEUE

CLAIM_TTL, ITEM_TTL = 14 * 86400, 1800


def timestamp(ms):
    return ms and f"{datetime.fromtimestamp(ms // 1000, UTC):%FT%T}.{ms % 1000:03}Z"


def store_of(method):
    return CLAIMS if method.startswith("claim") else QUEUE


def key_of(record):
    """The repository and identifier in a call, a record or an event."""
    number = record.get("issueNumber")
    return record.get("repoFullName"), f"issue:{number}" if number else record.get("identifier")


def is_blocked(outcome):
    """Whether a caller that is willing to wait goes on waiting."""
    return outcome in ("claim_held", "claim_cap_reached") or "reason" in outcome


@dataclass
class Lease:
    owner: str | None
    ttl: float | None = None
    end: int | None = None

    def extended(self, now, ttl):
        self.ttl = ttl or self.ttl
        self.end = self.ttl and now + round(self.ttl * 1000)
        return self


@dataclass
class Item:
    priority: int
    place: int
    status: str = "queued"
    lease: Lease | None = None
    attempts: int = 0
    failures: int = 0
    stops: int = 0
    parked: bool = False
    not_before: int | None = None

    @property
    def rank(self):
        return -self.priority, self.place

    @property
    def owner(self):
        return self.lease and self.lease.owner


class Model:
    def __init__(self, now, max_failures):
        self.now, self.max_failures = now, max_failures
        self.global_cap = self.repo_cap = self.claim_cap = None
        self.claims = {}
        """A claim that came with an item is the very same `Lease`."""
        self.items, self.pauses, self.places = {}, {}, 0
        self.events = defaultdict(list)
        self.locked, self.stuck_claims = None, {}

    def call(self, method, params):
        self.changed_first = store_of(method)
        if self.locked == store_of(method):
            return "store_busy"
        return getattr(self, method.replace(".", "_").lower())(key_of(params), **params)

    def lock(self, store):
        """A plain claim cannot end while its file is locked, even if its item does."""
        self.locked = store
        plain = {key: lease for key, lease in self.claims.items() if not self.is_mirror(key)}
        self.stuck_claims = plain if store == CLAIMS else {}

    def note(self, key, event, owner=None, result=None):
        self.events[store_of(event), key].append((event, owner, result))

    def entry(self, key):
        item = self.items[key]
        return {
            **{"repoFullName": key[0], "identifier": key[1], "priority": item.priority},
            **{"status": item.status, "owner": item.owner, "attempts": item.attempts},
            **{"parked": item.parked, "notBefore": timestamp(item.not_before)},
            "expiresAt": item.lease and timestamp(item.lease.end),
        }

    def record(self, key):
        lease, number = self.claims[key], int(key[1].removeprefix("issue:"))
        place = {"repoFullName": key[0], "issueNumber": number}
        return place | {"status": "active", "owner": lease.owner, "expiresAt": timestamp(lease.end)}

    def in_order(self, status=None, repo=None):
        keys = sorted(self.items, key=lambda key: self.items[key].rank)
        return [k for k in keys if status in (None, self.items[k].status) and repo in (None, k[0])]

    def is_mirror(self, key):
        return key in self.items and self.items[key].lease is self.claims.get(key, False)

    def is_full(self, repo):
        held = [key for key in self.stuck_claims | self.claims if key[0] == repo]
        return self.claim_cap is not None and len(held) >= self.claim_cap

    # Time

    def next_deadline(self):
        ends = [lease.end for lease in self.claims.values()] + list(self.pauses.values())
        for item in self.items.values():
            ends += [item.not_before, item.lease and item.lease.end]
        return min(filter(None, ends), default=None)

    def reach(self, deadline):
        self.now, self.changed_first = deadline, QUEUE
        for key, item in self.items.items():
            if item.not_before == deadline:
                item.not_before = None
            if item.lease and item.lease.end == deadline:
                self.give_back(key, "expired")
        for key in [key for key, lease in self.claims.items() if lease.end == deadline]:
            self.note(key, "claim_expired", self.claims.pop(key).owner)
            self.changed_first = CLAIMS
        for repo in [repo for repo, end in self.pauses.items() if end == deadline]:
            self.queue_resume((repo, None))

    # Claims

    def claim(self, key, owner, ttlSeconds=None, **_):
        acquired = key not in self.claims
        if not acquired and self.claims[key].owner != owner:
            return "claim_held"
        if acquired:
            if key in self.items and self.items[key].owner not in (None, owner):
                return "claim_held"
            if self.is_full(key[0]):
                return "claim_cap_reached"
            self.claims[key] = Lease(owner, owner and CLAIM_TTL).extended(self.now, ttlSeconds)
            if owner and key in self.items and self.items[key].owner == owner:
                self.claims[key] = self.items[key].lease
            self.note(key, "claim_acquired", owner)
        return {"acquired": acquired, "claim": self.record(key)}

    def claim_renew(self, key, owner, ttlSeconds=None, **_):
        if key not in self.claims or self.claims[key].owner != owner:
            return "lease_lost"
        if self.is_mirror(key) and self.locked:
            return "store_busy"
        self.claims[key].extended(self.now, ttlSeconds)
        return {"claim": self.record(key)}

    def claim_release(self, key, owner, force=False, **_):
        if key not in self.claims:
            return "claim_not_found"
        if not force and self.claims[key].owner not in (None, owner):
            return "claim_held"
        if force and self.is_mirror(key):
            if self.locked:
                return "store_busy"
            self.give_back(key, "stopped")
            self.changed_first = QUEUE
        else:
            self.note(key, "claim_released", self.claims.pop(key).owner)
        in_progress = key in self.in_order("in_progress")
        return {"claim": {"status": "released"}, "itemInProgress": in_progress}

    # Filling the queue

    def make_queued(self, key):
        item = self.items[key]
        if item.parked:
            item.failures = item.stops = 0
        item.status, item.parked = "queued", False
        self.note(key, "queue_added")

    def queue_add(self, key, priority, ifNew=False, **_):
        item, effect = self.items.get(key), "unchanged"
        if item is None:
            self.places += 1
            self.items[key], effect = Item(priority, self.places), "added"
        elif not ifNew and item.status != "in_progress":
            same = (item.status, item.priority, item.parked) == ("queued", priority, False)
            item.priority, effect = priority, effect if same else "changed"
        if effect != "unchanged":
            self.make_queued(key)
        return {effect: 1, "entry": self.entry(key)}

    def queue_requeue(self, key, parked=False, **_):
        if parked:
            keys = [each for each in self.in_order(repo=key[0]) if self.items[each].parked]
            for each in keys:
                self.make_queued(each)
            return {"requeued": len(keys)}
        item = self.items.get(key)
        if item is None or not (item.status == "done" or item.parked or item.not_before):
            return "queue_entry_not_requeuable"
        item.not_before = None
        self.make_queued(key)
        return {"entry": self.entry(key)}

    def queue_remove(self, key, **_):
        if key not in self.items:
            return "queue_entry_not_found"
        self.end_attempt(key, "queue_removed", "stopped")
        del self.items[key]
        return {"entry": {"identifier": key[1]}}

    def queue_pause(self, key, forSeconds=None, **_):
        end = forSeconds and self.now + round(forSeconds * 1000)
        if self.pauses.get(key[0], False) != end:
            self.note(key, "queue_paused")
        self.pauses[key[0]] = end
        running = self.in_order("in_progress", key[0])
        return {"pause": {"until": timestamp(end)}, "inProgressCount": len(running)}

    def queue_resume(self, key, **_):
        if self.pauses.pop(key[0], False) is False:
            return {"resumed": []}
        self.note(key, "queue_resumed")
        return {"resumed": [{"repoFullName": key[0]}]}

    # Taking

    def is_paused(self, repo):
        return None in self.pauses or repo in self.pauses

    def obstacles(self, key, owner, repo_cap):
        claim, found = (self.stuck_claims | self.claims).get(key), set()
        if len(self.in_order("in_progress", key[0])) >= repo_cap:
            found.add("repo_cap")
        if claim and claim.owner != owner:
            found.add("claimed")
        is_own = claim and claim.owner == owner
        if owner and not is_own and key[1].startswith("issue:") and self.is_full(key[0]):
            found.add("claim_cap")
        return found

    def eligible(self, repo, owner, caps):
        """What this caller may take, best first, and the reasons that it could hear for none."""
        queued = {key: self.items[key] for key in self.in_order("queued", repo)}
        work = [key for key, item in queued.items() if not (item.parked or item.not_before)]
        unpaused = [key for key in work if not self.is_paused(key[0])]
        if not unpaused:
            if work or self.is_paused(repo):
                return [], {"paused"}
            delayed = any(item.not_before for item in queued.values())
            return [], {"delayed" if delayed else "parked" if queued else "empty"}
        if len(self.in_order("in_progress")) >= caps[0]:
            return [], {"global_cap"}
        obstacles = {key: self.obstacles(key, owner, caps[1]) for key in unpaused}
        return [key for key in unpaused if not obstacles[key]], set().union(*obstacles.values())

    def caps(self, default, globalWip=None, perRepoWip=None, **_):
        pairs = (globalWip, self.global_cap), (perRepoWip, self.repo_cap)
        return [min((cap for cap in pair if cap is not None), default=default) for pair in pairs]

    def take(self, key, owner, ttl):
        item = self.items[key]
        item.status, item.lease = "in_progress", Lease(owner, ITEM_TTL).extended(self.now, ttl)
        item.attempts += 1
        self.note(key, "queue_taken", owner)
        if owner and key[1].startswith("issue:"):
            if key not in self.claims:
                self.note(key, "claim_acquired", owner)
            self.claims[key] = item.lease
        return self.entry(key)

    def queue_next(self, key, owner, ttlSeconds=None, leastTried=False, **wish):
        keys, reasons = self.eligible(key[0], owner, self.caps(float("inf"), **wish))
        if not keys:
            return {"entry": None, "reason": reasons}
        best = min(keys, key=lambda each: self.items[each].attempts * leastTried)
        return {"entry": self.take(best, owner, ttlSeconds)}

    def queue_claimbatch(self, key, owner, ttlSeconds=None, **wish):
        caps, taken = self.caps(1, **wish), []
        keys, reasons = self.eligible(key[0], owner, caps)
        while keys:
            last, running = taken and taken[-1]["repoFullName"], self.in_order("in_progress")
            turns = {
                repo: (
                    repo == last,
                    sum(each[0] == repo for each in running),
                    min(self.items[each].rank for each in keys + running if each[0] == repo),
                )
                for repo, _ in keys
            }
            taken.append(self.take(min(keys, key=lambda each: turns[each[0]]), owner, ttlSeconds))
            keys, _ = self.eligible(key[0], owner, caps)
        return {"claimed": taken} if taken else {"claimed": [], "reason": reasons}

    # Ending an attempt

    def end_attempt(self, key, event, result):
        item = self.items[key]
        self.note(key, event, item.owner, item.lease and result)
        if self.is_mirror(key):
            ending = "claim_expired" if result == "expired" else "claim_released"
            self.note(key, ending, self.claims.pop(key).owner)
        item.lease = None

    def give_back(self, key, result, fault=True, delay=0, stops=0):
        item = self.items[key]
        owner = item.owner
        self.end_attempt(key, "queue_expired" if result == "expired" else "queue_released", result)
        item.status, item.failures, item.stops = "queued", item.failures + fault, stops
        if result == "parked" or (fault and item.failures >= self.max_failures):
            self.park_queued(key, owner)
        elif delay:
            item.not_before = self.now + round(delay * 1000)

    def park_queued(self, key, owner=None):
        item = self.items[key]
        if not item.parked:
            self.note(key, "queue_parked", owner)
            self.note(key, "needs_you")
        item.parked, item.not_before = True, None

    def queue_renew(self, key, owner, ttlSeconds=None, **_):
        if key not in self.in_order("in_progress") or self.items[key].owner != owner:
            return "lease_lost"
        self.items[key].lease.extended(self.now, ttlSeconds)
        return {"entry": self.entry(key)}

    def queue_done(self, key, owner, force=False, **_):
        item = self.items.get(key)
        if item is None or item.status == "done":
            return "queue_entry_not_found"
        if item.attempts and not force and item.owner != owner:
            return "lease_lost"
        self.end_attempt(key, "queue_done", "done")
        self.items[key] = Item(item.priority, item.place, "done", attempts=item.attempts)
        return {"entry": self.entry(key)}

    def queue_release(self, key, owner, force=False, noFault=False, result=None, **how):
        if key not in self.in_order("in_progress"):
            return "queue_entry_not_in_progress"
        item = self.items[key]
        if not force and item.owner != owner:
            return "lease_lost"
        result = result or ("stopped" if force else "later" if noFault else "failed")
        stops = item.stops + (not force) if noFault and result == "stopped" else 0
        backoff = min(30 * 2**item.failures, 3600) if how.get("backoff") else 0
        fault = not noFault or (stops >= 3 and not force)
        self.give_back(key, result, fault, how.get("delaySeconds", backoff), stops)
        return {"entry": self.entry(key)}

    def queue_park(self, key, owner, force=False, **_):
        item = self.items.get(key)
        if item is None or item.status == "done":
            return "queue_entry_not_found"
        if item.lease is None:
            self.park_queued(key)
        elif force or item.owner == owner:
            self.give_back(key, "parked", fault=False)
        else:
            return "lease_lost"
        return {"entry": self.entry(key)}

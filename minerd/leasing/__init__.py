"""Claims and queue items as one service, which gives each issue at most one holder.

An issue is held either by a plain claim or by the lease on its queue item. Those live in two
files, and no transaction spans both. Three rules keep them consistent:

1. The two files never have a transaction open at once (`coordinator`). Every decision therefore
   sees all earlier ones in both files, and none is ever undone.
2. An item's claim is only a mirror of its lease. Each transaction of the claim ledger begins by
   updating the mirrors.
3. A plain claim keeps its queued item for the claimant. A take checks the claim ledger (`picking`),
   and marks the claimed items that it meets so that later takes skip them (`claim_marks`).

`claims` and `queue` are what the handlers call.
"""

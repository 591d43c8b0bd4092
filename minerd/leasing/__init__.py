"""Claims and queue items as one service: at most one holder for an issue.

An issue is held by a plain claim, or by the lease on its queue item. The two lie in two files,
and no transaction spans both, so three rules make them one:

1. The files take turns (`turns`). Only one has a transaction open at a time, so every decision
   sees all that came before it in both, and none is ever undone. A file that another process has
   locked waits for that lock before it asks for its turn, and so holds up nobody else.
2. An item's claim is a mirror of its lease (`mirror`), and decides nothing. Each transaction of
   the claim ledger begins by bringing the mirrors in line.
3. A plain claim keeps its queued item back (`claimants`). Each transaction of the queue begins by
   noting that in its index, so that `picking` never has to step over such items.
"""

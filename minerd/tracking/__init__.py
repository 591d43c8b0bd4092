"""Tracked repositories: the queue follows their issues, and every issue has a next move.

Start with `machine`. Its one pure function takes an issue's record and its `situation`, and returns
the next record, the next move and the effects. It asks five pure modules: `holds` (what keeps an
item back), `feedback` (which words an agent must answer), `rounds` (whether one is due),
`next_move` (who moves next, and what a person is told) and `reading` (what to ask GitHub next).

The rest does the reading and writing. `issue_poller` asks GitHub about issues, using the requests
in `issues` and one `poll_state` for each repository, and `details` reads more about those that need
it. The `pulls` package polls their pull requests. Whenever something changes for an issue,
`reconciler` runs one `step`: a write to the queue's file that does as the machine says.

A step commits its record together with its changes, so it is safe to repeat, and recovery after a
restart is just one step for every issue. `service` has the RPC methods and starts the tasks.
"""

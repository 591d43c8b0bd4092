"""Tracked repositories: the queue follows their issues, and a pull request can start a round.

Reading and deciding are separate. `issue_poller` asks GitHub about issues, using the requests in
`issues` and one `poll_state` for each repository. The `pulls` package polls their pull requests.

Whenever something changes for an issue, `reconciler` runs one `step` for it. A step is one write to
the queue's file: it gathers the `situation`, and makes the queue item match it. Pure functions
decide whether the item is held (`holds`), whether a round is due (`rounds`, applied by
`follow_ups`) and whether a person is needed (`attention`).

A step commits its record together with its changes, so it is safe to repeat, and recovery after a
restart is just one step for every issue. `service` has the RPC methods and starts the tasks.
"""

"""Pull requests: polling them, storing their verdicts, and deciding when to poll next.

A poll has two halves. `poller` fetches a pull request and judges it, and `recorder` stores the
result. Polls start in two places: `manual_poll` serves the `poll` method, and `watcher` polls the
watched pull requests in the background.

`scheduler` starts all background work on pull requests and issues, within one budget. `schedule`
holds one entry for each watched pull request, and tells the scheduler when that is due. With a long
watch list, `sweep` asks GraphQL which of them have changed, so that quiet ones are rarely polled.
Without GraphQL, `recent` does part of that from a REST list.

`watchlist` and `discovery` (`watch --mine`) change the stored watch list, and the watcher hears of
that through a commit event. `portfolio` builds the rows of `status`, and `service` wires it all.
"""

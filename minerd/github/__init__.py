"""Reading from GitHub. Nothing here writes to GitHub or to a store.

Every request goes through `client`, which takes its token from `token`, obeys the budgets in
`quota`, waits for a request slot in `slots` and is sent by `connection`. On top of it, `pages`
reads REST lists and `graphql` sends queries. `decoding` turns a reply into the structs of `models`.

Three kinds of work use these:

- A poll: `fetch` gathers a `Snapshot` of one pull request, with its branch's `rules` and its review
  `threads`. `checks` and `judge` are pure functions that turn the snapshot into a verdict. For a
  linked one, `words` says who wrote what and when, and `broken_ci` which failures are not its own.
- The sweep: `probes` holds the batched queries that show which pull requests have changed.
- A brief: `comments` and `failures` read text through a `best_effort` fetch, which has a deadline.

`authors` decides whose words count, and `skew` turns GitHub's times into ours.
"""

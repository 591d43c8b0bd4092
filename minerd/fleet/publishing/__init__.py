"""Publishing: the agent only commits, and the fleet pushes, opens the pull request and comments.

`delivery` has the steps. `pushing` runs git, `github` sends the requests, and `wording` writes
their text. Only a fleet that needs this package imports it, since an HTTP client is slow to load.
"""

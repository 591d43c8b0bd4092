"""Publishing: the agent only commits, and the fleet pushes, opens the pull request and comments.

`delivery` has the steps. `pushing` runs git, `github` sends the requests, `wording` writes their
text, and `linking` tells the daemon. Only a fleet that needs this package imports it, since an HTTP
client is slow to load.
"""

"""Tracked repositories: the queue follows their issues, and a pull request sends its agent back.

Looking and deciding are apart. `looking` asks GitHub about issues, and `pulls` about pull
requests. Whenever something is learnt, an item moves or a time comes, `follower` runs one `step`
for that issue: a write to the queue's file that reads all that is known and brings the item in
line with it. What a step decides is pure (`holds`, `rounds`, `attention`), and what it records
commits with what it does. So a step can be run again at any time, and a restart is only a step
for every issue.
"""

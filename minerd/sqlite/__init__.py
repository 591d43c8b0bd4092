"""The engine under the stores. It knows SQLite and files, and nothing of claims or queues.

`database` is the way in. A write goes through `write_queue`, which batches it on the event loop,
to `writer`, which runs the batch in one transaction on the connection's thread.
"""

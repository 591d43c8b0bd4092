"""The tables of tracked repositories. They live in the queue's file, to commit with its items."""

TABLES: tuple[str, ...] = ()
ATTACHMENTS: tuple[str, ...] = ()

"""Claims and queue items as one service."""

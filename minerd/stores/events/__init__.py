"""The event ledger's file: events, the PR portfolio and the watch list."""

"""The event ledger: relaying changes into it, reading it, and retention."""

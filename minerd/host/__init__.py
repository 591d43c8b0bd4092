"""All that is Linux: processes, the clock, folders, peers, the lock, systemd and the log."""

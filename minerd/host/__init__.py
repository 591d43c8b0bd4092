"""All that is Linux: processes, the clock, peer credentials, the lock, systemd and the log."""

"""What the daemon needs of Linux: processes, clocks, folders, the lock, systemd and the log."""

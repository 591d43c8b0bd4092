"""Looking after the stores: checks, backups, metrics and the systemd units."""

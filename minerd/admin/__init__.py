"""Looking after the stores: checks, backups, restores, purges, metrics and the systemd units."""

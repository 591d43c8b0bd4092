"""What every service needs of the event loop: background tasks, wake-ups and the caller."""

"""What every service needs of the event loop: chores, wake-ups and the caller."""

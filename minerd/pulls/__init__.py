"""Pull requests: polling, recording, the schedule, discovery and the portfolio."""

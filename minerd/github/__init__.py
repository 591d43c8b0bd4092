"""Reading from GitHub: fetching politely, and apart from that, judging what was fetched."""

"""Running a command under a lease, for `minerctl run` and `minerd work`."""

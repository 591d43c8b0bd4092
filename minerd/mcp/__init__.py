"""`minerd mcp`: the daemon's work as tools for an agent. It is a client of the socket."""

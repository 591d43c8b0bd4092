"""`minerd work`: a fleet of agents, run by a client of the socket that opens no store."""

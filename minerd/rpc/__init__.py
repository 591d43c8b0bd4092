"""JSON-RPC 2.0 over a Unix socket: listening, framing, dispatch and the handlers."""

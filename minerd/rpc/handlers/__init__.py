"""The methods, a file for each noun. Importing a file registers its handlers."""

from minerd.rpc.handlers import admin, claims, events, pulls, queue, state, status
from minerd.rpc.registry import METHODS

__all__ = ["METHODS", "admin", "claims", "events", "pulls", "queue", "state", "status"]

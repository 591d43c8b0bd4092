"""The portfolio queue's file: items, pauses, needs, fleets and tracking."""

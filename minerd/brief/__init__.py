"""What an agent needs to know of an item: gathered by `service`, and written by `render`."""

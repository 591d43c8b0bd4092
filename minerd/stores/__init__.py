"""The four SQLite stores. Nothing in this package uses the network."""

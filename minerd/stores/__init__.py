"""The tables of the four files, and all SQL on them."""

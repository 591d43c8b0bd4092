"""A git checkout for each item, made from one local mirror of its repository."""

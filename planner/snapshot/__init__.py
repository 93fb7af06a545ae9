"""One immutable, indexed view of a cluster."""

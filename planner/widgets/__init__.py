"""Live notebook controls."""

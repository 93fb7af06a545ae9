"""Searches over scenarios."""

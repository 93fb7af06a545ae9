"""Kueue's decisions."""

"""Scenarios, their steps, and the loop that settles admission and placement."""

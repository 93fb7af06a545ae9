"""Choosing MIG layouts for a demand."""

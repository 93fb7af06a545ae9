"""Writes the synthetic example cluster: `python -m data.generate`."""

"""The engine run through time."""

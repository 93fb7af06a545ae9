"""Questions answered as DataFrames."""

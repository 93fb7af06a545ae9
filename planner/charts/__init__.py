"""A table in, a plotly figure out."""

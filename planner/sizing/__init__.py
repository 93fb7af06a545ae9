"""Size classes, of hosted control planes and of workloads."""

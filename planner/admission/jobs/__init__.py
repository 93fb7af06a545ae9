"""From jobs of every kind to the Workloads that Kueue creates for them."""

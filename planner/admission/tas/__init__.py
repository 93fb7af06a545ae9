"""Topology-aware scheduling: the domains that Kueue assigns to a pod set."""

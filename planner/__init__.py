"""Offline capacity planning for GPU clusters on Kubernetes and Kueue."""

"""Typed Kubernetes and Kueue objects in one API version, and the rules that belong to them."""

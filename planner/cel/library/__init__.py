"""The functions that Kubernetes gives device selectors."""

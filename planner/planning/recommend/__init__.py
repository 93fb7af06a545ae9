"""Quotas and purchases that meet a target, found by replaying them."""

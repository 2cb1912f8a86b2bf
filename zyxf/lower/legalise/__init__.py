"""Rewrites each node until it suits one kernel template on the target."""

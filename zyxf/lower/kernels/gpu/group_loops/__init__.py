"""The kernel of a group-level loop."""

"""Runs a plan on a device: step by step, or by replaying graph segments."""

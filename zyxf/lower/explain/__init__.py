"""What a lowering did and why, for the tools that show it. No plan depends on any of this."""

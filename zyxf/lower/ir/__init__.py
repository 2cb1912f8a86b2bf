"""The kernel IR: typed SSA snippets that templates place in a skeleton, and the passes over them."""

"""The kernel IR: typed SSA fragments that templates place in a skeleton, and the passes over them."""

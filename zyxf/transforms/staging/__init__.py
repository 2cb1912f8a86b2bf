"""`jit`: tracing a function, caching its graphs, and compiling them."""

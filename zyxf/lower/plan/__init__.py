"""What lowering makes: flat steps over numbered slots, and where those lie in memory."""

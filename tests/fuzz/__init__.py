"""The differential fuzzer. See docs/internals/fuzzing.md."""

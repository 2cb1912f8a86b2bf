"""Times the alternatives that lowering offers, and hands it the fastest as data."""

"""Programs for several devices: `shard_map`, `pmap`, and arrays from their parts."""

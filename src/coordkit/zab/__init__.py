"""Leader election and atomic broadcast of opaque entries. Pure: no I/O, clock or randomness."""

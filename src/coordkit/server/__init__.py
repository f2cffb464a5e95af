"""A member: the pure core, its Trio driver and its configuration."""

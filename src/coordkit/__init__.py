"""ZooKeeper as a Python library."""

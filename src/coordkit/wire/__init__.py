"""ZooKeeper's client protocol, as pure functions over bytes."""

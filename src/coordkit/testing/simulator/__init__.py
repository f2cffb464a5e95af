"""The deterministic simulator: random faults and clients on a World, with every promise checked."""

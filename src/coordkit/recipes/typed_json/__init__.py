"""A typed node's values as JSON: cattrs, held to what reads back unchanged."""

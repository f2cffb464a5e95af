"""The replicated state: znodes, sessions, ACLs and watches. Pure, and deterministic."""

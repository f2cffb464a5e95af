"""The client: a pure state machine (`machine`), and the session and methods around it."""

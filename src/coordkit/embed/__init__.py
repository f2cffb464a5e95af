"""Members and whole ensembles inside the application's process."""

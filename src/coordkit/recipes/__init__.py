"""Locks, elections and the other recipes. Each is written once, for Trio, asyncio and threads."""

"""Hooks that let a PyInstaller build start a member or a watchdog. It finds them by an entry point."""

import os


def hook_dirs() -> list[str]:
    return [os.path.dirname(__file__)]

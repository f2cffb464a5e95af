"""Simulators, checkers and diagrams.

This file imports nothing, because pytest loads our plugin from this package in every test run.
"""

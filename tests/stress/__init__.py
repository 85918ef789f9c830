"""Seeded hunts for crashes, hangs, unclear errors and growth. `tests/hunt.py` runs them at length."""

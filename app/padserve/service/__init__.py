"""Admits, runs and counts requests, whichever door they came through. Nothing here knows HTTP."""

"""Latency and time by operator, on this machine or a board."""

"""Frames and their preprocessing."""

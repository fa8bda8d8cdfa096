"""Frames as they arrive: reading them, their running statistics, and the two filters."""

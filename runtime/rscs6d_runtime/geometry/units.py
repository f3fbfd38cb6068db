"""The length units of users' files."""

LENGTH_SCALES = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
"""Meters per unit."""

"""Transposes of the last axis."""

"""Fuses a graph into steps, and gives each stored value a buffer and a layout."""

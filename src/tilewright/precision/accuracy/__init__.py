"""Measures what the outputs lose, and finds the layers to widen."""

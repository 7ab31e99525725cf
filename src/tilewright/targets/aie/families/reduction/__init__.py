"""Reductions over whole axes."""

"""Draws conclusions from results: compares variants, and scores performance models."""

"""Trigger models, each designed to its budget."""

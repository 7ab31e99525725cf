"""Rewrites that bring a graph into forms that suit narrow arithmetic."""

"""Giving every kernel, buffer and stream of a placed design its name and its address."""

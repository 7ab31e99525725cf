"""Lowers a graph that holds quantizers to a target's arithmetic on their codes."""

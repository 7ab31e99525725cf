"""Dividing a graph into layers on the array, free views, and work for the host."""

"""Holds the vendors' tools against our simulators, where those tools are installed."""

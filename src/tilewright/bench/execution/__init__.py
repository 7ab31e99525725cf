"""Runs entries on the simulators or on a device, each in a process of its own."""

"""Writes each step as a call, and decides what lies in SBUF and where the two cores meet."""

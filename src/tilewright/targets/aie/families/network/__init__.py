"""A whole small network as one kernel, or a few in a row. `search/copies.py` spreads copies of it."""

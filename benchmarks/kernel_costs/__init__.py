"""Fits the table of kernel costs that the AI Engine search uses."""

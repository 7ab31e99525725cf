"""Holds the Neuron timing model against published timings, and fits its constants."""

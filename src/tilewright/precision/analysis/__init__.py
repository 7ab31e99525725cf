"""Finds what in a graph needs care: masks, weights, raw inputs and unbounded scores."""

"""Designs to a budget: a survey by estimates, and a choice that simulation confirms."""

"""Makes a design from a schedule and a set of choices, and searches among those choices."""

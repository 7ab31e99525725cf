"""From the instructions that a kernel issued to the time they take."""

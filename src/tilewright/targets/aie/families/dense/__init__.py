"""Products with constant weights, and large products of two inputs."""

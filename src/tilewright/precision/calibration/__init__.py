"""Puts quantizers into a float model, from what its tensors hold on typical inputs."""

"""What the stages speak of: layers and their splits, kernels, and the access patterns of streams."""

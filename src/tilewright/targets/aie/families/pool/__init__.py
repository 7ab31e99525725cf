"""Max and min pooling."""

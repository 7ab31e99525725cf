"""HGQ2's quantizers and layers, as they act at inference. They learn a bit width for each element."""

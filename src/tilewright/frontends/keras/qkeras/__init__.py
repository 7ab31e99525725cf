"""QKeras's quantizers and layers, as they act at inference."""

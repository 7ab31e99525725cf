"""An LSTM or a GRU as one looped kernel."""

"""What calibration to integers costs in accuracy, on real data and through the emitted code."""

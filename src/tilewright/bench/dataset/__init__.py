"""The files of a dataset: reading them, adding to them and publishing them."""

"""Batched products of two computed tensors."""

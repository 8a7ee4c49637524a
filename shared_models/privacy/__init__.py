"""Differential privacy for each patient: what is noised, by how much, and what it costs."""

"""A server and three sites as real processes: LungFed, NVIDIA FLARE or stock Flower."""

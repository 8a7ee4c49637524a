"""The study file, its recipes, its digests and its plan of stages."""

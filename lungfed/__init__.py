"""LungFed's commands and Python API."""

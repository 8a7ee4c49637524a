"""KDBBN's two branches, rebalancing unit, loss and class activation maps."""

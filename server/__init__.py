"""The coordinator's side."""

import shared_models  # noqa: F401  (switches off Flower's outside calls before Flower is imported)

"""A whole federation on one machine."""

import shared_models  # noqa: F401  (switches off Flower's outside calls before Flower is imported)

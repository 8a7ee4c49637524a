"""I-VISTA's three branches and their criss-cross fusion."""

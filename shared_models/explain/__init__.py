"""Why a model said what it did of a case: heat maps, slices, flags, and their pages."""

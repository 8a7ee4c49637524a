"""From counts that add up over sites to metrics and the report."""

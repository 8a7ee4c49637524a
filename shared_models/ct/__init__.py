"""Files to scans and masks, in HU and LPS millimetres; the cases sheet."""

"""Scans to model inputs: lungs, nodule patches, radiomics and KDBBN's extractors."""

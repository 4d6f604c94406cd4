"""Spare clones of templates, which make a start quick."""

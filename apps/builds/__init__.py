"""Builds the versions of templates, in the background."""

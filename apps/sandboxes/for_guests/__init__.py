"""Calls into a running sandbox."""

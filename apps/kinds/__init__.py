"""Binds the kinds of `cubespec.kinds` to models, and is the one way in which their objects change."""

"""The SDK's `Volume` class: the project's own volumes, and their files."""

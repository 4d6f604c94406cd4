"""The SDK's `Template`: builds, their logs and tags, and the list of templates."""

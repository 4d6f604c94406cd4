"""The life of a sandbox on its node, from its order to its teardown."""

"""The protocol of the E2B SDK, as a thin layer over the same actions as every other surface."""

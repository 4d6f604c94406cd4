"""Every write that scheduling makes."""

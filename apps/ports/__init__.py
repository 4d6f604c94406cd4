"""The proxy to the ports of sandboxes, each under a host name of its own."""

"""Virtual machines: how they are described, booted, snapshotted, cloned and spoken to."""

"""A whole cluster on this machine: what `cubeweb up` prepares, starts and supervises."""

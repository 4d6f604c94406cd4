"""What nodes ask of the control plane, and what it tells them."""

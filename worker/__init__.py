"""What runs on a user's machine: the probe, leases and providers' processes."""

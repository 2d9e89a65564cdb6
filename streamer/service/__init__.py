"""The running service: its loops, leases, publisher and store."""

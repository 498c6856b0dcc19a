"""The `vla_policy` node."""

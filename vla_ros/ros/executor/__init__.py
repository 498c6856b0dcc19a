"""The `vla_executor` node."""

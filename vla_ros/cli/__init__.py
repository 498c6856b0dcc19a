"""The `vla-ros` commands."""

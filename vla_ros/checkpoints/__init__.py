"""Finding and reading checkpoint files, without torch."""

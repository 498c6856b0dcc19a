"""One module per command, with a docstring, `EXAMPLE`, `add_arguments` and `run`.

All are imported at start, so each imports what is slow, or may be absent, inside `run`.
"""

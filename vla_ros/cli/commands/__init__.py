"""One module per command, with a docstring, `EXAMPLE`, `add_arguments` and `run`.

`run` raises VlaError to fail, and returns an exit status only if it has others.
All are imported at startup, so each imports slow or optional modules inside `run`.
"""

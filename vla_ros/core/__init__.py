"""Types, settings and errors that every layer shares."""

"""Types and errors that every layer shares."""

"""What each demo tells its user."""

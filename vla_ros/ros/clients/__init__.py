"""The short-lived nodes that commands use to talk to a running robot."""

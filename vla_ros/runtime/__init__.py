"""Starting, calling and swapping the processes that run a policy."""

"""Closed-loop episodes in other projects' simulators, through our own pipeline and executor."""

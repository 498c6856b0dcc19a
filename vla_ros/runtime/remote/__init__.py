"""Calling a policy on another machine, over the openpi protocol."""

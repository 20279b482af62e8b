"""Torch modules, which specify every network, and the compiled passes that compute the same results faster."""

"""Readers for tables of items and votes, and the features derived from them."""

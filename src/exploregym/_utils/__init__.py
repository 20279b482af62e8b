"""Plumbing shared by every package: validation, files, hashing, compilation and imports."""

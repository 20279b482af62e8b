"""Preference studies: storage, imports, pair selection and results."""

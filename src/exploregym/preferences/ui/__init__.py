"""The terminal and web interfaces of a study."""

"""Kernel maths: RKHS draws, the incremental ridge posterior and the preference likelihood."""

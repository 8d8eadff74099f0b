"""`fit`, `sweep` and `load`: training that the host drives, in waves of runs."""

"""What `fit` and `sweep` are asked to do, as objects and as plain values."""

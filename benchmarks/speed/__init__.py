"""How quickly purerl runs."""

"""How well purerl's agents learn."""

"""How each family of agents works out its targets and takes its steps."""

"""Results for people: statistics, tables, plots, logs and animations."""

"""From a target and options to a table, and to a pipeline of passes."""

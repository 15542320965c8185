"""Methods that share a state, and their files."""

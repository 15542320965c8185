"""Forward pass, backward pass and update as one pure program."""

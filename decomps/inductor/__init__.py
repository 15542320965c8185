"""`torch.compile(backend="decomps")`: Inductor, with the decompositions that pay."""

"""Every subclass and patch of Inductor's private parts. No other folder imports Inductor."""

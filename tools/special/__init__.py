"""The coefficients of the special functions, and their errors."""

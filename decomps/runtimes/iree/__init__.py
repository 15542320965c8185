"""IREE on the CPU that compiles the program, through iree-turbine."""

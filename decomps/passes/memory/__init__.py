"""Passes for targets that plan or limit their memory."""

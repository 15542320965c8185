"""Running a converter or a runtime in a process of its own, where it may crash or hang.

The user's process is never forked: a copy would inherit its locks and its runtimes' sessions, but
not their threads. Nor is `multiprocessing` used there, as it would run the user's script again.
Instead, a fresh interpreter makes the slow imports once, and starts a process for each job.
"""

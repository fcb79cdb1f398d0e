"""What runs inside the container of a Python function, and in the fork servers that start such containers.

Read `main.py` first. A process either is handed a container's descriptors at once, or is a `fork_server`,
whose children are. A fork server imports modules ahead with `preloading`, as far as `fork_safety` allows. In
a container, `calls` runs one call, or `worker` runs an executor's, with `shared_globals`. `frames` says what
they write, and is all that the client shares with them.

This is the only code that unpickles a call, and it has no more rights than the job. Every cold start waits
for these modules, so they import only each other, the standard library, `cloudpickle` and `tblib`.
"""

"""Starts the containers of Python functions, from fork servers where that is possible.

Read `starter.py` first: it picks a server for each call, or else has a new interpreter started. `fork_server`
is the launcher's side of one server, and `handover` gives a process its container. What runs in those
processes is in `aioyarn/functions/`. Nothing here unpickles, and nothing that a server says is trusted: it
runs its user's code, under that user's confinement.

The package may import `protocols` and the launcher's modules. The launcher loads it for its first function.
"""

"""The launcher: a small process that starts, watches and ends the processes of every container.

The *host* is the process that runs the node managers. It has one launcher, so that its event loop never forks
a command, and so that containers can outlive it. `link`, `handle`, `channel` and `temporary_folders` run in
the host.

All other modules run in the launcher. Read `server.py` first: it is the main loop. `spawning` and `programs`
start a container, for a tenant with `own_folders` and `confinement`, and for a Python function with
`functions`. `trees` finds its processes (with `tags`, `pids` and `processes`), `limits` holds them to their
quotas, and `recovery_state` and `state_folder` keep them for a host that restarts. `endings` ends them, and
`kill_switches` and `watchdog` have the kernel do that if the launcher cannot. Every cluster waits for these
modules to load, so they import only each other and `protocols`: no asyncio, no actors and no `dataclasses`.
"""

"""A `concurrent.futures.Executor` on a cluster. It is loaded on first use.

Read `executor.py` first. Its calls, which are `futures`, wait in a `call_queue`. Its `pool` keeps the
workers, and each `worker` is an ordinary job that takes its calls on its stdin. So the resource manager only
schedules the workers, and passes bytes along. What runs in a worker is `aioyarn/functions/worker.py`.
"""

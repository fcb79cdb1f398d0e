"""The caller's side of a Python function as a job.

`packing` turns a callable into a job's `Function`, and `identity` says what work that is under a key.
`fetching` gets what the job has left, and `values` turns that into a value or an exception. The first two
import `cloudpickle`, so other modules load them on first use.
"""

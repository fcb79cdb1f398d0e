"""Takes capacity back for queues that are below their guarantees.

Read `policy.py` first: it runs the rounds, and times the warnings and kills. `victims.py` chooses the
containers, from the queues that `borrowers.py` finds, and `search_guide.py` skips the asks that have no hope.
This package may import `placement`, `model` and `queues`.
"""

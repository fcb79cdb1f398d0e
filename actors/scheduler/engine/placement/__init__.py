"""Chooses whose ask is granted next, and on which node.

Read `Partition.next_grant` in `partition.py` first. It searches a pool (`pool.py`), in which queues are
ordered by `shares.py`, and the users and asks of a leaf by `leaf.py`. `allotments.py` works out guarantees
and maxima. This package may import `model` and `queues`.
"""

"""Worker processes that are replaced when they die.

    training process ── starts ──► fork server ── forks ──► workers
            └────────────── one socket for each ──────────────┘

The fork server is a fresh interpreter with no threads, so forking it is safe and takes milliseconds. Workers share no
lock or queue, so killing one cannot harm the others. Shared memory is unnamed, and freed with its last user.
"""

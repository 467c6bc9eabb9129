"""Worker processes that are replaced when they die.

    training process ── starts ──► fork server ── forks ──► workers
            └────────────── one socket for each ──────────────┘

The fork server is a fresh interpreter with no threads, so forking it is safe and takes milliseconds. Workers share no
lock or queue, so a killed one leaves the others sound. All shared memory is unnamed, and goes with its last user.
"""

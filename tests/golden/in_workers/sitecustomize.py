"""Python imports this at its start, so worker processes see the file times that `pretend_nothing_has_moved` gives."""

import stat

from feedline._storage import stamp

stamp._stamp_of = lambda status: [status.st_size * stat.S_ISREG(status.st_mode), 0, 0]

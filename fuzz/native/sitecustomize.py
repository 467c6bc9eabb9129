"""Makes Python, and each process that it starts, import the sanitised modules in place of the installed ones."""

import os
import sys
from importlib.util import spec_from_file_location

MODULES = ("feedline.vision._native", "feedline._records._rows", "feedline._plan._feistel", "feedline._plan._packing")


class Sanitised:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in MODULES:
            return None
        return spec_from_file_location(name, f"{os.environ['SANITISED_MODULES']}/{name.rpartition('.')[2]}.so")


sys.meta_path.insert(0, Sanitised)

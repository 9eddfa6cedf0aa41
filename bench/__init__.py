"""The fault drills and the benchmark. Neither is shipped in the wheel."""

import os

# An installed Limbo has its bytecode. Without it, each process that is started would first compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

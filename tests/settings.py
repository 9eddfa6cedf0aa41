import os
import tempfile

os.environ.setdefault("LIMBO_SECRET_KEY", "for tests only")
os.environ.setdefault("LIMBO_DATA_DIR", tempfile.mkdtemp(prefix="limbo-tests-"))

from dashboard.settings import *  # noqa: F403

"""`python -m contenoxcli`."""

import sys

# `-m` has Python search the current folder first, and an agent may have put a module there.
if not sys.flags.safe_path:
    del sys.path[0]

from contenoxcli.entry import start

start()

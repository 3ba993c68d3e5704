"""Python imports this as it starts. It installs our hooks, then runs the sitecustomize it shadows.

Any Python may read this file, even Python 2, so it keeps to the oldest syntax.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
# In a check within a check, this file is on the path twice. The innermost copy comes first.
if sys.hexversion >= 0x03080000 and "_contenox" not in sys.modules:
    try:
        __import__("_contenox.start").start.install(_here)
    except Exception:
        pass  # The check runs as it would have, and its exit code is the evidence.

sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
finally:
    # The import that started this file expects to find a module under its name.
    sys.modules.setdefault("sitecustomize", _ours)

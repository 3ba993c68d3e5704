"""Code that runs inside each Python that a check starts, and never inside Contenox.

`python.py` copies this package, as `_contenox`, to a folder on the check's PYTHONPATH. It works
from Python 3.8 on. It imports little, because a project may have a module of its own under the name
of a standard one, and because every Python process of the check pays for it.
"""

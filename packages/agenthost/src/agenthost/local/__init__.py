"""The file and terminal work that a client does for its agent on this machine.

Start with `folders`, which confines a path to a session's folders. `files` reads and writes text at
such a path, and `terminals` runs commands. Nothing here consults a policy: the caller asks the
guard first. `late_imports` keeps what an agent writes in those folders out of our own imports.
"""

"""This machine's folders, files and terminals. Nothing here consults a policy."""

"""Snapshots, copies and patches of a folder. git does the comparing and the merging."""

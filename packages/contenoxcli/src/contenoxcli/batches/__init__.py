"""Showing a batch: while it runs, when it has ended, and in reports."""

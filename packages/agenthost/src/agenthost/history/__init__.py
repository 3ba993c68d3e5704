"""The record of each job: written as it runs, and used afterwards to show, apply or undo it."""

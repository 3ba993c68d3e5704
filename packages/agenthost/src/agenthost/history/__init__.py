"""The history: a record of each job, written as it runs and used later to show, apply or undo it.

Start with `record`, which describes one job's folder. `history` adds, finds and prunes records, and
`saved_job` is the public view of one. `event_log` writes a job's events and `replay` reads them
back; `stored_result` does both for its result. `lost_job` saves the patch of a job that died.
"""

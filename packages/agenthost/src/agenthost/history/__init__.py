"""The history: the files of each job's record, and the index of them.

Start with `record`, which describes one job's folder. `history` adds, finds and prunes records.
`event_log` writes a job's events and `replay` reads them back; `stored_result` does both for its
result.
"""

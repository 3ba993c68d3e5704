"""The values that a session's updates are collected into, and those that a job reports.

Start with `turn`, which has `Turn`, `ToolCall` and `Permission`. `session_state` applies each
update to the current turn, with the help of `reply` and `modes_and_options`. `events` are what a
running job emits; `result` and `changes` are what it returns. Nothing here does I/O.
"""

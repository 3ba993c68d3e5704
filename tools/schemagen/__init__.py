"""Generates `libacp.schema` from the pinned ACP schema."""

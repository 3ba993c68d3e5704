"""Scripts that run inside a check, in front of a runner whose results are only in its output.

They are copied to the check's scratch folder, and may import only `relay` and the standard library.
"""

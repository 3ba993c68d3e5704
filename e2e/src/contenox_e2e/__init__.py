"""Support for the tests that compose the five packages with outside peers."""

"""Every rule for one session, with no I/O. The host and the gateway both drive a `Guard`."""

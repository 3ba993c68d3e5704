"""What we tell agents. It is written out, as reading the metadata would slow every start."""

VERSION = "0.1.0"

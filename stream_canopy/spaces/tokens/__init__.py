"""Records as weighted tokens: what the text, log, record and sparse spaces are built on."""

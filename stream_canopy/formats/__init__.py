"""Messages and files to batches, and results back to messages."""

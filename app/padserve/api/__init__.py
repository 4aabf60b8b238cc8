"""The calls in process: pad, collate and graphs."""

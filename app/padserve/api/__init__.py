"""The calls in process: pad, collate, tiles, graphs, and the ways back."""

"""What a request means. No I/O and no devices: layers go in, plans come out."""

"""What model files and configs say of padding and pictures, and the named models of a server."""

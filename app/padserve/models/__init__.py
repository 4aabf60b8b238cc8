"""The pad operators inside model files, and the named models of a server."""

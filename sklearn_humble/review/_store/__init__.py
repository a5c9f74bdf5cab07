"""SQL and connections. Bytes and plain values go in and come out."""

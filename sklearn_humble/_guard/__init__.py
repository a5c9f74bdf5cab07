"""The default detector of unfamiliar rows: their neighbours, and the space they lie in."""

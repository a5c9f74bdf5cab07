"""What users hand over: containers, cells, names, labels, weights and groups."""

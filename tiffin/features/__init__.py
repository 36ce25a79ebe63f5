"""From published views to the ranker's inputs, by the same code in training and serving."""

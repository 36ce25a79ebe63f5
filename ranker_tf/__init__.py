"""ranker_tf."""

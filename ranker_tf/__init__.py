"""GCRank's ranker in Keras 3, and what a team's own TensorFlow job needs to use Tiffin's features."""

import os

# Read when TensorFlow loads. Its C++ side otherwise logs on standard error, over the progress display.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# oneDNN announces itself whatever the level, and prepares its kernels anew for each number of candidates.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

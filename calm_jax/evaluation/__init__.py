"""How well a model predicts: metrics with intervals, subgroups and the TF-IDF baseline."""

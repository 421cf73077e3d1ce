"""How well a model predicts, whatever its outcome: intervals, subgroups and rivals."""

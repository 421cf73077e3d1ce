"""THCM-CAL: the next admission's diagnoses, from a learned graph, with conformal sets."""

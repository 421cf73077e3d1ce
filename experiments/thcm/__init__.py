"""THCM-CAL's side of the commands."""

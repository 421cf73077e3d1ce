"""The suite on THCM-CAL's acyclicity penalty and training step."""

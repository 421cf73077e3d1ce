"""The suite on one layer's attention."""

"""The suite on one layer's attention, and the check of this device's kernel."""

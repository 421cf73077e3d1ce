"""What THCM-CAL reads: patients' admissions in time order. `sources` is the way in."""

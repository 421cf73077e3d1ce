"""What CALM reads: labelled records with a text a component. `sources` is the way in."""

"""Stage 1: from a note to its atomic propositions. `extraction` is the way in."""

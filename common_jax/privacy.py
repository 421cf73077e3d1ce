"""How many patients must share something before a model, a log or a report may show it."""

# A stored word, value, knot or step, and a cell that a message quotes, rests on this many.
FEWEST_PATIENTS = 5
# A report summarises no smaller set of patients.
FEWEST_IN_A_SUMMARY = 11

"""BERT, its relatives and GPT-2: one network for every family, its spec and its weights."""

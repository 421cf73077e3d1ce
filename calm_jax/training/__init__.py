"""From labelled texts to trained parameters: sampling, packing, the task and teachers."""

"""Training by gradient descent: adapters, the pairs of CALM², and the paper's recipe."""

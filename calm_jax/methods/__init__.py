"""The methods that `CalmClassifier` inherits, which need its terms but not its backbone."""

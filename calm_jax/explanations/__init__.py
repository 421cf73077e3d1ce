"""What a CALM model's terms say, as tables and figures. `CalmClassifier.explain` leads here."""

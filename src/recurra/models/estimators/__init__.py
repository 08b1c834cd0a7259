"""What the scikit-learn estimators share: reservoirs and Hopfield memories."""

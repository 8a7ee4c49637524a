"""The saved model: weights, study and prediction."""

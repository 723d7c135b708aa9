"""The TorchRec job: rankings that need a trained model, and retrains at a budget."""

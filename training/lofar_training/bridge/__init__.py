"""Works on any module that holds TorchRec's `EmbeddingBagCollection` or `EmbeddingCollection`."""

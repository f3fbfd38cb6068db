"""Creation of a model from meshes alone, without training."""

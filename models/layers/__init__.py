"""Several families of models share these layers."""

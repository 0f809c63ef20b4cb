"""The one-class model scores how far an example lies from the normal ones."""

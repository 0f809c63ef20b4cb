"""Times and checks training on one GPU, from data that another machine may have prepared."""

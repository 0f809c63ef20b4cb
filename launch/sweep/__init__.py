"""`fedbeam sweep`: trains one config with many values of some keys and with several seeds."""

"""Reproduces the Fed-Heart-Disease table of FLamby (Ogier du Terrail et al. 2022)."""

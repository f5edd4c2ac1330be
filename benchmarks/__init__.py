"""Opacus installs a package of this name, which would win over a folder with no such file."""

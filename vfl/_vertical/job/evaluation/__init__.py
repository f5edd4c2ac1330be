"""Measure a model on test rows, and open no score of any of them."""

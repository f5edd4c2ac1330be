"""Classifiers over several modalities, after FedMultimodal (Feng et al., KDD 2023)."""

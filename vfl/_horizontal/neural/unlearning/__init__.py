"""FedAU (Gu et al., IJCAI 2024): auxiliary heads that can hide what a client asks to forget."""

"""Fine-tuning of Hugging Face models."""

"""What every vertical job shares. It names no model."""

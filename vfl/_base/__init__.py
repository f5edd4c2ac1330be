"""What every other layer uses: errors, array types, stored documents, floors and leakage."""

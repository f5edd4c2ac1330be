"""A party's own key, and the certificates that it has chosen to trust."""

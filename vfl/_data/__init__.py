"""A party's table: its ids, labels, columns and their encoding."""

"""The README's table, from public files."""

"""The words, tables and charts that show the figures. Readers say "case" and "refer"."""

"""How the values of shapes are written, as a grammar, and that grammar as a regex or as Lark."""

"""Tables as people save them: bytes, then a grid of text, then its layout, then typed columns."""

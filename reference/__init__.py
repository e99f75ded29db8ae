"""Writes docs/reference from the code: `./inv reference`. A test checks that it is current."""

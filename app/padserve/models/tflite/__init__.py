"""Reads the pad operators of TFLite files."""

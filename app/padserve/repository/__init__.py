"""The folder of `--models`, and the models that a server runs from it."""

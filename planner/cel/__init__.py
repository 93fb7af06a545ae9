"""The device selector language."""

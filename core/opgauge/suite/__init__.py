"""The suite file: its keys, how it is read, and the cases that it stands for."""

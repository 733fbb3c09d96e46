"""What a forge asks for, and the statuses and comments that it gets back."""
